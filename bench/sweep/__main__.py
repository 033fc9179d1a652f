"""Times every operation, layer and model on random shapes and settings, against plain PyTorch."""

import random
import statistics

import torch

from bench import avx2
from bench.results import markdown, output
from bench.sweep.subjects import SUBJECTS, Setting
from fastrec.bench import report, timing
from fastrec.bench.compare import OURS, fastest_rival

WORST_SHOWN = 12
CLOSE_CALL = 1.1  # a smaller speed-up is timed again for longer, so that noise alone makes no loss


def draws(name, seed, count, with_compile):
    """Yields shapes and settings, which depend only on the subject's name and the seed."""
    generator = random.Random(f"{seed} {name}")
    for _ in range(count):
        shape = SUBJECTS[name].draw_shape(generator)
        dtype = generator.choice((torch.float32, torch.bfloat16))
        gradients = generator.choice((True, False))
        threads = generator.choice((1, 2))
        yield shape, Setting(dtype, gradients, threads, with_compile)


def speedup(seconds, ours=OURS):
    return seconds[fastest_rival(seconds)] / seconds[ours]


def measure(name, shape, setting):
    torch.set_num_threads(setting.threads)
    steps = SUBJECTS[name].make_steps(setting, **shape)
    with torch.set_grad_enabled(setting.gradients):
        seconds = timing.take_turns(steps, 0, min_turns=3)
        if speedup(seconds) < CLOSE_CALL:
            seconds = timing.take_turns(steps, 0.5)
    row = {
        "subject": name,
        "shape": " ".join(f"{axis}={size}" for axis, size in shape.items()),
        "dtype": str(setting.dtype).removeprefix("torch."),
        "gradients": setting.gradients,
        "threads": setting.threads,
        "seconds": seconds,
        "speedup": speedup(seconds),
    }
    output.progress(*markdown.sweep_cells(row))
    return row


def summarize(rows, with_compile):
    """Sums up the rows by subject, then by each part of the setting, then all together."""
    groups = {}
    for row in rows:
        groups.setdefault(row["subject"], []).append(row)
    for part in sorted({part for row in rows for part in markdown.sweep_setting(row)}):
        groups[f"all, {part}"] = [row for row in rows if part in markdown.sweep_setting(row)]
    groups["all"] = rows
    for group, members in groups.items():
        speedups = [row["speedup"] for row in members]
        when_compiled = None
        if with_compile:
            when_compiled = statistics.geometric_mean(
                speedup(row["seconds"], f"{OURS}, compiled") for row in members
            )
        yield {
            "group": group,
            "draws": len(members),
            "geometric_mean": statistics.geometric_mean(speedups),
            "geometric_mean_compiled": when_compiled,
            "worst": min(speedups),
            "losses": sum(ratio < 1 for ratio in speedups),
        }


def parse_options():
    parser = output.parser(__doc__)
    parser.prog = "python -m bench.sweep"
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(SUBJECTS)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--draws", type=int, default=20, help="for each subject")
    avx2.add_option(parser)
    parser.add_argument("--compile", action="store_true", help="also compile all contenders")
    options = parser.parse_args()
    output.check_names(parser, options.names, SUBJECTS)
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    return options


def main():
    options = parse_options()
    avx2.restart_if_asked(options)
    # The record is started before the draws change the number of threads.
    run = report.record("sweep", "cpu", seed=options.seed, compiled=options.compile)
    rows = [
        measure(name, shape, setting)
        for name in options.names or SUBJECTS
        for shape, setting in draws(name, options.seed, options.draws, options.compile)
    ]
    run["summary"] = list(summarize(rows, options.compile))
    run["worst"] = sorted(rows, key=lambda row: row["speedup"])[:WORST_SHOWN]
    run["rows"] = rows
    flags = [flag for flag in ("avx2", "compile") if getattr(options, flag)]
    output.finish(run, options.out, "_".join(["sweep", *flags]))


if __name__ == "__main__":
    main()
