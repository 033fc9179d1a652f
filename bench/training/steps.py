"""Times whole training steps against plain PyTorch with sparse embeddings."""

import functools
import itertools
import sys

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import mse_loss

from bench.gpu_workers import measure_in_turn
from bench.results import output
from bench.synthetic import clicks
from bench.training.plain_models import PlainClickModel, plain_deepconn, without_lengths
from fastrec import models, optim
from fastrec.bench import report, texts, timing
from fastrec.bench.compare import OURS, compiled, fastest_rival
from fastrec.bench.workloads import text_cnn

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


def build_model(name, sizes, device="cpu"):
    torch.manual_seed(0)
    options = {"sparse": True, "device": device}
    if name in PRODUCTS:
        dim = 10 if name in ("pair", "kernel") else 16
        return models.PNN(sizes, dim, HIDDEN, product=name, dropout=DROPOUT, **options)
    if name == "deepfm":
        return models.DeepFM(sizes, 16, HIDDEN, dropout=DROPOUT, **options)
    return models.FM(sizes, 16, **options) if name == "fm" else models.FFM(sizes, 4, **options)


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


def click_steps(name, sizes, batches, with_compile, autocast):
    """Returns each contender's step for a click model, once they are seen to agree."""
    ids, _ = batches[0]
    ours = build_model(name, sizes, ids.device)
    with torch.no_grad():
        logits = [model.eval()(ids) for model in (ours, PlainClickModel(ours))]
    torch.testing.assert_close(*logits, rtol=1e-3, atol=1e-4)
    ours.train()
    rivals = {"eager": PlainClickModel(ours)}
    if with_compile:
        rivals["compiled"] = PlainClickModel(ours, compiled=True)
    optimizer = optim.Adam(ours.parameters(), LEARNING_RATE)
    steps = {OURS: make_step(ours, [optimizer], batches, autocast)}
    for rival, plain in rivals.items():
        steps[rival] = make_step(plain, plain.optimizers(LEARNING_RATE), batches, autocast)
    return steps


def deepconn_steps(batch, device, with_compile, autocast):
    """Returns each contender's step for DeepCoNN, on full documents with frozen word vectors."""
    tokens, words = texts.make_tokens(8 * batch, TEXT_LENGTH)
    documents = tokens.to(device).view(4, 2, batch, TEXT_LENGTH)  # 4 batches of users and items
    batches = [(pair, torch.randn(batch, device=device)) for pair in documents]
    ours = models.DeepCoNN(torch.randn(words, WORD_DIM) / WORD_DIM**0.5, device=device)
    contenders = {OURS: ours}
    projection = text_cnn.projected if device == "cpu" else text_cnn.whole_table
    for name, formula in {"convolution": text_cnn.conv2d, "projection": projection}.items():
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
    return click_steps(name, clicks.field_sizes(options.table_rows), batches, **modes)


def measure(name, steps, options):
    seconds = timing.take_turns(steps, options.seconds, options.device)
    row = {"model": TITLES[name], "seconds": seconds}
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
    options = parser.parse_args()
    output.check_names(parser, options.names, TITLES)
    if options.seconds is None:
        options.seconds = SECONDS[options.device]
    run = report.record(
        "training_steps",
        options.device,
        batch=options.batch,
        table_rows=options.table_rows,
        dtype="bfloat16" if options.bfloat16 else "float32",
        rows=[],
    )
    # A run on a GPU or in bfloat16 is kept beside the usual one.
    name = "training_steps_bfloat16" if options.bfloat16 else "training_steps"
    if options.device == "cuda":
        name = f"{report.file_name(run)}-steps-{options.batch}-{run['dtype']}"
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
