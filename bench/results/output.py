"""What every script does with its results: print them, and save them as JSON if `--out` asks."""

import argparse
import sys
from pathlib import Path

from bench.gpu_workers import Failure
from bench.results import markdown
from fastrec.bench import report


def parser(description):
    """Returns an argument parser that has `--out`."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument(
        "--out", type=_folder, metavar="FOLDER", help="also save the results there, as JSON"
    )
    return made


def _folder(text):
    """Makes the folder at once, so that a bad path fails before anything is timed."""
    try:
        Path(text).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text}: {error.strerror}") from None
    return Path(text)


def progress(*cells):
    print(*cells, sep="  ", file=sys.stderr, flush=True)


def collect(rows):
    """Returns the rows as a list, and reports each as soon as it is measured."""
    done = []
    for row in rows:
        progress(row)
        done.append(row)
    return done


def save(run, folder, name):
    if folder:
        report.save(run, folder / f"{name}.json")


def save_each(rows, run, folder, name):
    """Adds each row to the run and saves it, as the run is long. Returns the number of failures."""
    failures = 0
    for row in rows:
        if isinstance(row, Failure):
            failures += 1
            progress(f"FAILED: {row.what}\n{row.error}")
        else:
            run["rows"].append(row)
            save(run, folder, name)
    return failures


def show(run):
    print("\n".join(markdown.sections(run)))


def finish(run, folder, name=None):
    """Saves the run, under its benchmark's name unless given another, and prints it."""
    save(run, folder, name or run["benchmark"])
    show(run)


def check_names(parser, names, known):
    """Ends with a usage error if a name is unknown."""
    for name in names:
        if name not in known:
            parser.error(f"there is no {name!r}; expected some of {', '.join(known)}")
