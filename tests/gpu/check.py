"""Tests and times fastrec on this machine's GPU, in stages, and installs nothing.

Each stage can run alone. One that fails, or is stopped at the time limit, does not stop the others.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.gpu.stages import STAGES, Tests

ROOT = Path(__file__).parents[2]
LOG = "gpu-check.log"
TIME_LIMIT = 280  # in seconds, for each stage
MAX_WORKERS = 16
MAX_TESTS_NAMED = 10  # in the summary, for each stage and outcome
# The workers already fill the cores.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
# These warnings fail a test, which would otherwise pass on the formula in place of a kernel.
FALLBACKS = ("fastrec uses the plain PyTorch formula for", "fastrec uses plain PyTorch formulas on")
DESCRIBE_MACHINE = """
import torch, triton
print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
"""


@dataclass(frozen=True)
class Result:
    name: str
    exit_code: int | None  # None if the stage was stopped
    seconds: float
    outcomes: dict[str, str] | None  # by test; None for a script

    def tests(self, outcome):
        return [test for test, found in (self.outcomes or {}).items() if found == outcome]

    @property
    def verdict(self):
        if self.exit_code is None:
            return "UNFINISHED"
        if self.outcomes is not None and not self.tests("passed") and not self.tests("failed"):
            return "FAILED, no test ran"
        return "FAILED" if self.exit_code or self.tests("failed") else "ok"

    def __str__(self):
        detail = "stopped" if self.exit_code is None else f"exit status {self.exit_code}"
        if self.outcomes is not None:
            detail = ", ".join(f"{len(self.tests(x))} {x}" for x in ("passed", "failed", "skipped"))
        return f"{self.name:<9} {self.seconds:4.0f} s  {self.verdict}: {detail}"

    def troubles(self):
        """Returns lines that name the first tests which failed, or were running at the stop."""
        return [
            f"    {outcome} {test}"
            for outcome in ("failed", "running")
            for test in self.tests(outcome)[:MAX_TESTS_NAMED]
        ]


def pytest_arguments(stage, workers, events):
    return [
        *("-m", "pytest", "-q", "--tb=short", "--no-summary", "--continue-on-collection-errors"),
        *("-p", "no:cacheprovider", "-p", "tests.gpu.check_plugin", f"--events={events}"),
        *("-n", str(workers), "--dist=worksteal", "--max-worker-restart=32"),
        *(f"-Werror:{warning}" for warning in FALLBACKS),
        *("-k", f"cuda and ({stage.keywords})", *stage.paths),
    ]


def run_python(arguments, variables, log, limit):
    """Returns the exit status, or None at the time limit. No process outlives the call."""
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        return process.wait(limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def read_outcomes(events):
    """Returns each test's last outcome. A kill may have cut the last line short."""
    return dict(json.loads(line) for line in events.read_text().split("\n")[:-1])


def run_stage(name, stage, options, log):
    """Returns the stage's result, and whether Ctrl-C or SIGTERM has asked to end the whole run."""
    started, is_tests = time.monotonic(), isinstance(stage, Tests)
    with tempfile.NamedTemporaryFile() as file:
        events = Path(file.name)
        if is_tests:
            arguments, variables = pytest_arguments(stage, options.workers, events), ONE_THREAD
        else:
            arguments, variables = [*stage.arguments, str(options.out.resolve())], {}
        try:
            exit_code, interrupted = run_python(arguments, variables, log, options.limit), False
        except KeyboardInterrupt:
            exit_code, interrupted = None, True
        outcomes = read_outcomes(events) if is_tests else None
    return Result(name, exit_code, time.monotonic() - started, outcomes), interrupted


def run_stages(stages, machine, options):
    """Runs the stages, adds their output to the log, and returns whether all of them passed."""
    options.out.mkdir(parents=True, exist_ok=True)
    results = []
    with open(options.out / LOG, "a") as log:

        def say(*lines):
            for file in (sys.stdout, log):
                print(*lines, sep="\n", file=file, flush=True)

        for name, stage in stages.items():
            say(f"== {name} on {machine}")
            result, interrupted = run_stage(name, stage, options, log)
            results.append(result)
            say(result, *result.troubles())
            if interrupted:
                break
        not_started = [f"{name:<9} not started" for name in list(stages)[len(results) :]]
        say("", machine, *results, *not_started, f"The log is {options.out / LOG}")
    return all(result.verdict == "ok" for result in results)


def describe_machine():
    """Asks another process, so that this one holds none of the GPU while the stages run."""
    done = subprocess.run([sys.executable, "-c", DESCRIBE_MACHINE], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        sys.exit(f"gpu-check needs torch, Triton and a GPU: {reason}")
    return done.stdout.strip()


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.check", description=__doc__)
    parser.add_argument(
        "stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)}; by default, all"
    )
    parser.add_argument("--out", type=Path, required=True, help="folder for the log and timings")
    parser.add_argument("--limit", type=float, default=TIME_LIMIT, help="seconds for each stage")
    parser.add_argument(
        "--workers",
        type=int,
        default=min(MAX_WORKERS, len(os.sched_getaffinity(0))),
        help="processes that run tests",
    )
    options = parser.parse_args(arguments)
    for name in options.stages:
        if name not in STAGES:
            parser.error(f"there is no stage {name!r}; expected any of {', '.join(STAGES)}")
    stages = {name: STAGES[name] for name in options.stages or STAGES}
    return 0 if run_stages(stages, describe_machine(), options) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
