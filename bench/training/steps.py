"""Times whole training steps against plain PyTorch with sparse embeddings."""

import functools
import itertools
import math
import sys

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import linear, mse_loss

from bench import avx2
from bench.gpu_workers import measure_in_turn
from bench.results import output
from bench.synthetic import clicks
from bench.training.plain_models import PlainClickModel, plain_deepconn, without_lengths
from fastrec import models, optim
from fastrec.bench import report, texts, timing
from fastrec.bench.compare import OURS, compiled, fastest_rival
from fastrec.bench.workloads import text_cnn
from fastrec.bench.workloads._products import conv_linear, on_onednn

PRODUCTS = ("pair", "inner", "outer", "both", "kernel")
TITLES = {product: f"PNN, {product}" for product in PRODUCTS}
TITLES |= {"deepfm": "DeepFM", "fm": "FM", "ffm": "FFM", "deepconn": "DeepCoNN"}
BATCH, HIDDEN, DROPOUT, LEARNING_RATE = 4096, [400] * 3, 0.1, 1e-3
GPU_BYTES = 8 * 2**30  # for a model's contenders: FFM's take 12 GB, and the others' under 3
SECONDS = {"cpu": 6, "cuda": 0.5}  # the least time for each row
# Each step gets different rows, so that none finds its embeddings in cache or is memorised.
ROWS_DRAWN = 2**20
TEXT_BATCH, TEXT_LENGTH, WORD_DIM = 128, 500, 300  # DeepCoNN's batch scales with `--batch`


def add_size_options(parser, table_rows=clicks.TABLE_ROWS):
    parser.add_argument("--batch", type=int, default=BATCH, help="rows in a step")
    parser.add_argument("--table-rows", type=int, default=table_rows, help="ids in all fields")


def embedding_size(name):
    return {"pair": 10, "kernel": 10, "ffm": 4}.get(name, 16)


def build_model(name, sizes, device="cpu", batch_norm=False):
    torch.manual_seed(0)
    dim, options = embedding_size(name), {"sparse": True, "device": device}
    layers = {"dropout": DROPOUT, "batch_norm": batch_norm}
    if name in PRODUCTS:
        return models.PNN(sizes, dim, HIDDEN, product=name, **layers, **options)
    if name == "deepfm":
        return models.DeepFM(sizes, dim, HIDDEN, **layers, **options)
    return (models.FM if name == "fm" else models.FFM)(sizes, dim, **options)


def multiply_adds(name, batch):
    """Counts a step's matrix products by the cheapest method known, with no zero skipped."""
    if name not in (*PRODUCTS, "deepfm"):
        return None
    fields, dim, units = clicks.FIELDS, embedding_size(name), HIDDEN[0]
    per_row = sum(map(math.prod, itertools.pairwise([fields * dim, *HIDDEN, 1])))
    if name in ("pair", "kernel"):
        per_row += math.comb(fields, 2) * (units + (dim if name == "pair" else dim * (dim + 1)))
    if name in ("inner", "both"):
        per_row += min(fields * dim * units, math.comb(fields + 1, 2) * (units + dim))
    if name in ("outer", "both"):
        per_row += math.comb(dim + 1, 2) * units
    return 3 * batch * per_row  # The backward pass has two products for each one.


def make_step(model, optimizers, batches, autocast=False, criterion=log_loss):
    """Returns a function that trains the model on the next batch."""
    batches = itertools.cycle(batches)

    def step():
        ids, labels = next(batches)
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=autocast):
            loss = criterion(model(ids), labels)
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()

    return step


def make_batches(sizes, batch, device="cpu"):
    """Returns a list of (ids, labels)."""
    ids = clicks.draw_ids(sizes, ROWS_DRAWN)
    labels = clicks.draw_labels(sizes, ids)
    return list(zip(ids.to(device).split(batch), labels.to(device).split(batch), strict=True))


def click_steps(name, sizes, batches, batch_norm, with_compile, autocast):
    """Returns each contender's step for a click model, once they are seen to agree."""
    ids, _ = batches[0]
    ours = build_model(name, sizes, ids.device, batch_norm)
    products = {"eager": linear}
    if ids.is_cpu and hasattr(ours, "mlp"):
        products["oneDNN"] = conv_linear

    def plain_step(product, is_compiled=False):
        plain = PlainClickModel(ours, is_compiled, product).train()
        return make_step(plain, plain.optimizers(LEARNING_RATE), batches, autocast)

    with torch.no_grad():
        for product in products.values():
            logits = PlainClickModel(ours, linear=product).eval()(ids)
            torch.testing.assert_close(ours.eval()(ids), logits, rtol=1e-3, atol=1e-4)
    rivals = {rival: plain_step(product) for rival, product in products.items()}
    if with_compile:  # Compiling takes long, so only the faster product gets it.
        best = fastest_rival(
            timing.take_turns(rivals, SECONDS[ids.device.type] / 2, ids.device.type)
        )
        rivals["compiled" if best == "eager" else f"{best}, compiled"] = plain_step(
            products[best], True
        )
    optimizer = optim.Adam(ours.train().parameters(), LEARNING_RATE)
    return {OURS: make_step(ours, [optimizer], batches, autocast), **rivals}


def deepconn_steps(batch, device, with_compile, autocast):
    """Returns each contender's step for DeepCoNN, on full documents with frozen word vectors."""
    tokens, words = texts.make_tokens(8 * batch, TEXT_LENGTH)
    documents = tokens.to(device).view(4, 2, batch, TEXT_LENGTH)  # 4 batches of users and items
    batches = [(pair, torch.randn(batch, device=device)) for pair in documents]
    ours = models.DeepCoNN(torch.randn(words, WORD_DIM) / WORD_DIM**0.5, device=device)
    contenders = {OURS: ours}
    projection = text_cnn.projected if device == "cpu" else text_cnn.whole_table
    formulas = {"convolution": text_cnn.conv2d, "projection": projection}
    if device == "cpu":
        formulas["projection, oneDNN"] = on_onednn(projection)
    for name, formula in formulas.items():
        contenders[name] = plain_deepconn(ours, without_lengths(formula))
        if with_compile:
            encode = without_lengths(compiled(formula))
            contenders[f"{name}, compiled"] = plain_deepconn(ours, encode)
    expected = ours.eval()(*documents[0])

    def step_of(model):
        torch.testing.assert_close(model.eval()(*documents[0]), expected, rtol=1e-3, atol=1e-4)
        model.train()
        rmsprop = optim.RMSprop if model is ours else torch.optim.RMSprop
        optimizer = rmsprop(model.parameters(), LEARNING_RATE)
        return make_step(lambda pair: model(*pair), [optimizer], batches, autocast, mse_loss)

    return {name: step_of(model) for name, model in contenders.items()}


def make_steps(name, options, batches):
    modes = {"with_compile": not options.eager, "autocast": options.bfloat16}
    if name == "deepconn":
        return deepconn_steps(max(1, options.batch * TEXT_BATCH // BATCH), options.device, **modes)
    sizes = clicks.field_sizes(options.table_rows)
    return click_steps(name, sizes, batches, options.batch_norm, **modes)


def measure(name, steps, options):
    roof = timing.ArithmeticRoof(
        options.device, torch.bfloat16 if options.bfloat16 else torch.float32
    )
    seconds = timing.take_turns(steps | {"roof": roof.step}, options.seconds, options.device)
    rate, work = roof.multiply_adds / seconds.pop("roof"), multiply_adds(name, options.batch)
    row = {"model": TITLES[name], "seconds": seconds, "peak_flops": 2 * rate}
    row["roof_seconds"] = work and work / rate
    row["speedup"] = seconds[fastest_rival(seconds)] / seconds[OURS]
    output.progress(row)
    return row


def draw_batches(options):
    return make_batches(clicks.field_sizes(options.table_rows), options.batch, options.device)


def cpu_rows(options):
    batches = draw_batches(options)
    for name in options.names or TITLES:
        torch.compiler.reset()
        yield measure(name, make_steps(name, options, batches), options)


def prepare_gpu_job(options, name):
    steps = make_steps(name, options, draw_batches(options))
    for step in steps.values():
        step()
    return {name: functools.partial(measure, name, steps, options)}


def main():
    parser = output.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(TITLES)}")
    add_size_options(parser)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, help="least time for each row")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--bfloat16", action="store_true", help="under autocast")
    parser.add_argument("--batch-norm", action="store_true", help="in each hidden layer")
    avx2.add_option(parser)
    options = parser.parse_args()
    avx2.restart_if_asked(options)
    output.check_names(parser, options.names, TITLES)
    if options.seconds is None:
        options.seconds = SECONDS[options.device]
    run = report.record(
        "training_steps",
        options.device,
        batch=options.batch,
        table_rows=options.table_rows,
        dtype="bfloat16" if options.bfloat16 else "float32",
        batch_norm=options.batch_norm,
        rows=[],
    )
    # Every other kind of run is kept beside the usual one.
    flags = [flag for flag in ("avx2", "bfloat16", "batch_norm") if getattr(options, flag)]
    name = "_".join(["training_steps", *flags])
    if options.device == "cuda":
        name = f"{report.file_name(run)}-steps-{options.batch}-{run['dtype']}"
        name += "-batch-norm" if options.batch_norm else ""
        prepare = functools.partial(prepare_gpu_job, options)
        rows = measure_in_turn(prepare, options.names or TITLES, bytes_per_job=GPU_BYTES)
    else:
        rows = cpu_rows(options)
    failures = output.save_each(rows, run, options.out, name)
    output.show(run)
    if failures:
        sys.exit(f"{failures} could not be measured")


if __name__ == "__main__":
    main()
