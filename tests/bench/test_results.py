"""The committed pages, chart and README say what the committed JSON does."""

import re
from decimal import ROUND_HALF_UP, Decimal

from bench.results import pages
from bench.results.__main__ import RESULTS
from bench.results.chart import draw_chart

RUNS = pages.read_runs(RESULTS)
CHARTED = "intel-r-xeon-r-processor-2-00ghz-family-6-model-85-avx512"


def test_the_pages_are_drawn_from_the_json():
    committed = {path.name: path.read_text("utf-8") for path in RESULTS.glob("*.md")}
    assert committed == pages.draw_pages(RUNS), "run `make results`"


def test_the_chart_is_drawn_from_the_json():
    """Only the labels are compared, since the coordinates depend on matplotlib's version."""

    def labels(svg):
        return re.findall(r">([^<>]+)</text>", svg)

    committed = labels((RESULTS / "speedups.svg").read_text("utf-8"))
    assert len(committed) > 20
    assert committed == labels(draw_chart(RUNS[CHARTED])), "run `make results`"


def speedup(rows, **wanted):
    """Finds one row's speed-up, and writes it with two significant digits, as the README does."""
    [value] = [row["speedup"] for row in rows if wanted.items() <= row.items()]
    last_digit = Decimal("0.1" if value >= 1 else "0.01")
    return f"{Decimal(str(value)).quantize(last_digit, ROUND_HALF_UP)}×"


def test_the_readme_quotes_the_json(pytestconfig):
    readme = (pytestconfig.rootpath / "README.md").read_text("utf-8")
    steps, epochs = RUNS["training_steps"]["rows"], RUNS["xlearn_epochs"]["rows"]
    trainer = "fastrec, train_step"

    def accelerated(*models):
        return [speedup(RUNS["accelerate"]["models"], model=model) for model in models]

    expected = {
        "PNN step, inner": [speedup(steps, model="PNN, inner")],
        "PNN step, pairwise": [speedup(steps, model="PNN, pair")],
        **{f"{x} step": [speedup(steps, model=x)] for x in ("DeepFM", "DeepCoNN", "FM", "FFM")},
        **{f"{x} epoch": [speedup(epochs, model=x, trainer=trainer)] for x in ("FM", "FFM")},
        "PNN in DeepCTR-Torch": accelerated("DeepCTR-Torch PNN", "RecBole PNN", "torchfm PNN"),
        "DeepFFM": accelerated("torch-rechub DeepFFM"),
        "PNN in FuxiCTR": accelerated("FuxiCTR PNN", "TorchRec DLRM"),
    }
    for start, figures in expected.items():
        [line] = [line for line in readme.splitlines() if line.startswith(f"| {start}")]
        assert re.findall(r"[\d.]+×", line.split(" | ")[-1]) == figures, start

    [total] = [row for row in RUNS["sweep"]["summary"] if row["group"] == "all"]
    sentence = "Over {draws} random .* is {geometric_mean:.1f}× .* and {losses} of them are slower"
    assert re.search(sentence.format(**total), " ".join(readme.split()))
