"""Puts the sections of the JSON files in a folder together into pages."""

import json
from typing import NamedTuple

from bench.results import markdown
from fastrec.bench import report


class Page(NamedTuple):
    name: str
    title: str
    method: str  # a link to where the method is described


def read_runs(folder):
    """Returns the runs by their files' names without the extension, in the order of the pages."""
    runs = {path.stem: json.loads(path.read_text("utf-8")) for path in folder.glob("*.json")}
    order = list(markdown.WRITERS)
    runs = {name: run for name, run in runs.items() if run.get("benchmark") in order}
    return dict(sorted(runs.items(), key=lambda x: (order.index(x[1]["benchmark"]), x[0])))


def page_of(name, run):
    method = "[Benchmarks](../benchmarks.md)"
    if run["environment"].get("gpu"):  # one page for each card
        return Page(report.file_name(run), run["machine"], "[GPUs](../gpu.md)")
    match run["benchmark"]:
        case "operations":  # one page for each machine
            return Page(name, run["machine"], method)
        case "accelerate":
            title = f"`accelerate` on {run['machine']}"
            return Page(name, title, "[Moving from other libraries](../accelerate.md)")
        case "quality" | "time_to_auc":
            return Page("quality", "Quality", "[Defaults](../defaults.md#measured-quality)")
        case "sweep":
            return Page("sweep", "The sweep", "[Benchmarks](../benchmarks.md#the-sweep)")
        case _:
            return Page("steps", "Steps and epochs", method)


def draw_pages(runs):
    """Returns each page's text by its file's name."""
    sources = {}
    for name, run in runs.items():
        sources.setdefault(page_of(name, run), []).append(name)
    texts = {}
    for page, names in sources.items():
        links = ",\n".join(f"[{name}.json]({name}.json)" for name in names)
        heading = f"# {page.title}\n\nDrawn by `make results` from {links}.\n"
        heading += f"{page.method} gives the method.\n"
        sections = [text for name in names for text in markdown.sections(runs[name])]
        texts[f"{page.name}.md"] = "\n".join([heading, *sections])
    return texts
