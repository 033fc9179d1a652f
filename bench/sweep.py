"""Every operation, layer and model on freshly drawn shapes and settings, against plain PyTorch."""

import argparse
import os
import random
import statistics
import sys
from dataclasses import dataclass

import torch

from bench.draws import SUBJECTS
from bench.markdown import show
from fastrec.bench import report, timing
from fastrec.bench.compare import OURS

# What holds fastrec, and PyTorch with its libraries, to AVX2. Each is read at start-up.
AVX2 = {
    "FASTREC_BACKEND": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
WORST = 12  # rows shown


@dataclass
class Row:
    subject: str
    shape: str
    setting: tuple[str, ...]
    seconds: dict[str, float]

    def ratio(self, ours=OURS):
        return min(t for x, t in self.seconds.items() if OURS not in x) / self.seconds[ours]

    def cells(self):
        times = "; ".join(f"{name} {t * 1e6:,.0f}" for name, t in self.seconds.items())
        return [
            f"{self.subject} {self.shape}",
            ", ".join(self.setting),
            f"{self.ratio():.2f}",
            times,
        ]


def measure(name, sizes, dtype, gradients, threads, options):
    subject = SUBJECTS[name]
    torch.set_num_threads(threads)
    steps = subject.steps(sizes, getattr(torch, dtype), gradients, options.compile)
    shape = " ".join(f"{axis}={size}" for axis, size in zip(subject.axes, sizes, strict=True))
    setting = dtype, "gradients" if gradients else "no gradients", f"{threads} thread(s)"
    with torch.set_grad_enabled(gradients):
        row = Row(name, shape, setting, timing.take_turns(steps, 0, min_turns=3))
        if row.ratio() < 1.1:  # look longer, so that noise alone makes no loss
            row.seconds = timing.take_turns(steps, 0.5)
    print(*row.cells(), sep="  ", file=sys.stderr)
    return row


def draw_rows(options):
    for name in options.names or SUBJECTS:
        dice = random.Random(f"{options.seed} {name}")
        for _ in range(options.draws):
            setting = map(dice.choice, (("float32", "bfloat16"), (True, False), (1, 2)))
            yield measure(name, SUBJECTS[name].draw(dice), *setting, options)


def summary(title, rows, compiled):
    ratios = [row.ratio() for row in rows]
    cells = [title, str(len(rows)), f"{statistics.geometric_mean(ratios):.2f}"]
    if compiled:
        cells += [f"{statistics.geometric_mean(x.ratio(f'{OURS}, compiled') for x in rows):.2f}"]
    return [*cells, f"{min(ratios):.2f}", str(sum(ratio < 1 for ratio in ratios))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(SUBJECTS)}")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--draws", type=int, default=20, help="for each subject")
    parser.add_argument("--avx2", action="store_true", help="leave AVX-512 unused on both sides")
    parser.add_argument("--compile", action="store_true", help="also compile all contenders")
    options = parser.parse_args()
    if options.avx2 and not AVX2.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | AVX2)
    rivals = "eager and compiled" if options.compile else "eager"
    title = f"Against {rivals} PyTorch, seed {options.seed}: {report.machine('cpu')}"
    rows = list(draw_rows(options))
    groups = {name: [x for x in rows if x.subject == name] for name in options.names or SUBJECTS}
    for setting in sorted({part for row in rows for part in row.setting}):
        groups[f"all, {setting}"] = [row for row in rows if setting in row.setting]
    header = ["", "draws", "× best plain", *["when compiled"] * options.compile, "worst", "losses"]
    groups["all"] = rows
    show(title, header, (summary(*group, options.compile) for group in groups.items()))
    worst = sorted(rows, key=Row.ratio)[:WORST]
    show("Its worst draws", ["", "setting", "× best plain", "µs"], map(Row.cells, worst))


if __name__ == "__main__":
    main()
