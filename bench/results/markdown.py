"""Turns one run's JSON into Markdown sections. There is one function for each benchmark."""

import re
import statistics

from fastrec.bench.compare import OURS, fastest_rival
from fastrec.bench.report import SUMMARY_HEADER, megabytes, milliseconds, summary_cells

NUMBERS = re.compile(r"[-+\d.,%→() ]*")


def section(title, header, rows):
    """Returns a heading and a table, in which the columns of numbers are aligned to the right."""
    rows = list(rows)
    numeric = [all(NUMBERS.fullmatch(row[i]) for row in rows) for i in range(len(header))]
    rule = ["---:" if is_numeric else "---" for is_numeric in numeric]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
    return "\n".join([f"## {title}", "", *lines, ""])


def has_compiled_rivals(row):
    return any("compiled" in name for name in row["seconds"])


def _rival_times(seconds, fastest_first=False):
    names = [name for name in seconds if name != OURS]
    if fastest_first:
        names.sort(key=seconds.get)
    return "; ".join(f"{name} {milliseconds(seconds[name])}" for name in names)


def _operation_cells(row):
    name, *summary = summary_cells(row)
    if not has_compiled_rivals(row):
        name += " (eager rivals only)"
    if row.get("backend") == "reference":
        name += " (torch's route)"
    roof = f"{row['share_of_roof']:.0%}"
    peaks = ", ".join(map(megabytes, row["peak_bytes"].values()))
    gpu = row["gpu_seconds"]
    if not gpu:
        return [name, *summary, roof, peaks, _rival_times(row["seconds"], fastest_first=True)]
    best = fastest_rival(gpu)
    on_gpu = milliseconds(gpu[OURS]), f"{gpu[best] / gpu[OURS]:.2f}"
    return [name, *summary, *on_gpu, roof, peaks, f"{fastest_rival(row['seconds'])}; {best}"]


def operations(run):
    peaks = "peak MB: fastrec, best plain"
    if run["environment"]["gpu"]:
        rivals = "best plain: by the clock; on the GPU"
        header = [*SUMMARY_HEADER, "GPU ms", "GPU: × best plain", "GPU: of roof", peaks, rivals]
    else:
        header = [*SUMMARY_HEADER, "of roof", peaks, "plain ms, fastest first"]
    for dtype, backward in sorted({(x["dtype"], x["backward"]) for x in run["rows"]}, reverse=True):
        rows = [x for x in run["rows"] if (x["dtype"], x["backward"]) == (dtype, backward)]
        title = f"{'Forward and backward' if backward else 'Forward alone'}, {dtype}"
        title += ", other shapes" if run.get("cases") == "other" else ""
        yield section(title, header, map(_operation_cells, rows))


def _roof_cells(row):
    """Gives the roof's time, our share of it, and the speed-up that reaching it would be."""
    roof, seconds = row["roof_seconds"], row["seconds"]
    if roof is None:
        return ["", "", ""]
    best = seconds[fastest_rival(seconds)]
    return [milliseconds(roof), f"{roof / seconds[OURS]:.0%}", f"{best / roof:.2f}"]


def training_steps(run):
    rows = [
        [
            x["model"],
            milliseconds(x["seconds"][OURS]),
            f"{x['speedup']:.2f}",
            *_roof_cells(x),
            _rival_times(x["seconds"]),
        ]
        for x in run["rows"]
    ]
    setting = run["dtype"] + (", batch norm" if run["batch_norm"] else "")
    title = f"Steps of {run['batch']:,} rows, {setting}: {run['machine']}"
    roof = ["roof ms", "of roof", "× best plain at the roof"]
    yield section(title, ["", "fastrec ms", "× best plain", *roof, "plain ms"], rows)


def pnn_libraries(run):
    rows = [[x["library"], milliseconds(x["seconds"]), f"{x['speedup']:.1f}"] for x in run["rows"]]
    title = f"Pairwise PNN steps in other libraries: {run['machine']}"
    yield section(title, ["", "ms", "× fastrec's time"], rows)


def fbgemm_update(run):
    rows = [
        [x["case"], *map(milliseconds, x["seconds"].values()), f"{x['speedup']:.2f}"]
        for x in run["rows"]
    ]
    header = ["", "fastrec ms", "FBGEMM ms", "sparse torch ms", "× FBGEMM"]
    yield section(f"Look-up and Adagrad update: {run['machine']}", header, rows)


def all_rows(run):
    rivals = ["torch", "torch, fused"]
    rows = [
        [
            "{:,} × {}".format(*x["table"]),
            *(milliseconds(x["seconds"][name]) for name in (OURS, *rivals)),
            *(f"{x['seconds'][name] / x['seconds'][OURS]:.1f}" for name in rivals),
        ]
        for x in run["rows"]
    ]
    header = ["", "fastrec ms", "torch ms", "fused torch ms", "× torch", "× fused torch"]
    yield section(f"Adam with L2 decay on all rows: {run['machine']}", header, rows)
    modes = ["touched rows", "all rows", "deferred"]
    rows = [
        [
            x["model"],
            *(milliseconds(x["seconds"][mode]) for mode in modes),
            f"{x['seconds']['deferred'] / x['seconds']['touched rows'] - 1:+.0%}",
        ]
        for x in run["training"]
    ]
    header = ["", *(f"{mode}, ms" for mode in modes), "deferred, over touched rows"]
    yield section(f"Its mean training step, of {run['steps']:,}", header, rows)


def table_growth(run):
    rows = [
        [
            x["model"],
            milliseconds(x["seconds"]),
            f"{x['change_same_ids']:+.0%}",
            f"{x['change_spread_ids']:+.0%}",
        ]
        for x in run["rows"]
    ]
    small, large = (f"{size / 1e6:g}M rows" for size in run["table_rows"])
    header = ["", f"{small}, ms", f"{large}, same ids", f"{large}, ids × 10"]
    yield section(f"Steps as the table grows: {run['machine']}", header, rows)


def xlearn_epochs(run):
    rows = [
        [
            x["model"],
            x["trainer"],
            f"{x['rows_per_second']:,.0f}",
            f"{x['speedup']:.2f}",
            f"{x['test_log_loss']:.4f}",
            ", ".join(f"{name}={value}" for name, value in x["setting"].items()),
        ]
        for x in run["rows"]
    ]
    header = ["", "", "rows/s", "× xLearn", "test log loss", "setting"]
    yield section(f"Epochs: {run['machine']}", header, rows)


def deepconn_epoch(run):
    rows = [[x["model"], f"{x['seconds']:.2f}", f"{x['speedup']:.1f}"] for x in run["rows"]]
    title = f"A DeepCoNN epoch on {run['reviews']}: {run['machine']}"
    yield section(title, ["", "seconds", "× fastrec's time"], rows)
    top = run["top_10"]
    yield f"The top 10 of {top['items']:,} items take {milliseconds(top['seconds'])} ms.\n"


def end_to_end(run):
    rows = [
        [
            *(f"{x[key]:,}" for key in ("rows", "stored_values", "training_rows")),
            *(f"{x['seconds'][key]:.1f}" for key in ("read_and_encode", "epoch", "total")),
            f"{x['peak_bytes'] / 2**20:,.0f}",
            f"{x['auc']:.4f} ({x['baseline_auc']:.4f})",
            "" if x["share_of_bare_step"] is None else f"{x['share_of_bare_step']:.0%}",
        ]
        for x in run["rows"]
    ]
    header = ["rows", "stored values", "training rows", "reading and encoding, s", "epoch, s"]
    header += ["in all, s", "peak MiB", "AUC (baseline)", "of the bare step's rate"]
    title = f"`fastrec train pnn`, which starts in {run['startup_seconds']:.1f} s"
    yield section(f"{title}: {run['machine']}", header, rows)


def quality(run):
    rows = [
        [
            x["set"],
            f"{x['rows']:,}",
            x["model"],
            f"{statistics.mean(x['auc']):.4f} ({min(x['auc']):.4f})",
            f"{x['logloss']:.4f}",
            f"{x['epochs']:.0f}",
        ]
        for x in run["rows"]
    ]
    header = ["set", "rows", "model", "AUC (lowest)", "log loss", "epochs"]
    yield section("Test scores with the default options", header, rows)


def time_to_auc(run):
    rows = [
        [
            x["set"],
            x["rival"],
            f"{x['auc']:.4f}",
            f"{x['rival_seconds']:.1f}",
            "never" if x["seconds"] is None else f"{x['seconds']:.1f}",
            "" if x["seconds"] is None else f"{x['rival_seconds'] / x['seconds']:.1f}",
        ]
        for x in run["rows"]
    ]
    header = ["set", "rival", "validation AUC", "rival, s", "fastrec, s", "× sooner"]
    yield section(f"Time to a given AUC: {run['machine']}", header, rows)


def _before_and_after(row):
    return [
        str(row["batch"]),
        " → ".join(map(milliseconds, row["seconds"].values())),
        f"{row['speedup']:.1f}",
        " → ".join(map(megabytes, row["peak_bytes"].values())),
    ]


def accelerate(run):
    header = ["batch", "ms", "speed-up", "peak MB"]
    rows = [[x["model"], *_before_and_after(x)] for x in run["models"]]
    yield section("Training steps", ["model", *header], rows)
    rows = [
        [x["library"], x["layer"], *_before_and_after(x), f"{x['least_small_speedup']:.2f}"]
        for x in run["layers"]
    ]
    yield section("Layers", ["library", "layer", *header, "least speed-up when small"], rows)


def sweep_setting(draw):
    """Returns the words for a draw's dtype, its gradients and its threads."""
    gradients = "gradients" if draw["gradients"] else "no gradients"
    return [draw["dtype"], gradients, f"{draw['threads']} thread(s)"]


def sweep_cells(draw):
    times = "; ".join(f"{name} {seconds * 1e6:,.0f}" for name, seconds in draw["seconds"].items())
    name = f"{draw['subject']} {draw['shape']}"
    return [name, ", ".join(sweep_setting(draw)), f"{draw['speedup']:.2f}", times]


def sweep(run):
    ratios = {"geometric_mean": "× best plain"}
    if run["compiled"]:
        ratios["geometric_mean_compiled"] = "when compiled"
    ratios["worst"] = "worst"
    rows = [
        [x["group"], str(x["draws"]), *(f"{x[key]:.2f}" for key in ratios), str(x["losses"])]
        for x in run["summary"]
    ]
    rivals = "eager and compiled" if run["compiled"] else "eager"
    title = f"Against {rivals} PyTorch, seed {run['seed']}: {run['machine']}"
    yield section(title, ["", "draws", *ratios.values(), "losses"], rows)
    header = ["", "setting", "× best plain", "µs"]
    yield section("Its worst draws", header, map(sweep_cells, run["worst"]))


# By the "benchmark" key of the JSON, in the order in which they stand on a page.
WRITERS = {
    writer.__name__: writer
    for writer in (
        operations,
        training_steps,
        pnn_libraries,
        fbgemm_update,
        table_growth,
        all_rows,
        xlearn_epochs,
        deepconn_epoch,
        end_to_end,
        quality,
        time_to_auc,
        accelerate,
        sweep,
    )
}


def sections(run):
    return list(WRITERS[run["benchmark"]](run))
