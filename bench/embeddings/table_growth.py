"""Times training steps on an embedding table, and on one ten times as large."""

from bench.results import output
from bench.synthetic import clicks
from bench.training import steps
from fastrec import optim
from fastrec.bench import report, timing

GROWTH = 10


def measure(name, sizes, batches, seconds):
    small = steps.build_model(name, sizes)
    large = steps.build_model(name, [GROWTH * size for size in sizes])
    small_adam, large_adam = (optim.Adam(model.parameters()) for model in (small, large))
    spread = [(ids * GROWTH, labels) for ids, labels in batches]  # these reach all over the table
    contenders = {
        "small": steps.make_step(small, [small_adam], batches),
        "same ids": steps.make_step(large, [large_adam], batches),
        "spread ids": steps.make_step(large, [large_adam], spread),
    }
    times = timing.take_turns(contenders, seconds)
    return {
        "model": steps.TITLES[name],
        "seconds": times["small"],
        "change_same_ids": times["same ids"] / times["small"] - 1,
        "change_spread_ids": times["spread ids"] / times["small"] - 1,
    }


def main():
    parser = output.parser(__doc__)
    steps.add_size_options(parser, table_rows=2_000_000)
    parser.add_argument("--seconds", type=float, default=5, help="least time for each row")
    options = parser.parse_args()
    sizes = clicks.field_sizes(options.table_rows)
    batches = steps.make_batches(sizes, options.batch)
    run = report.record(
        "table_growth",
        "cpu",
        batch=options.batch,
        table_rows=[options.table_rows, GROWTH * options.table_rows],
        rows=output.collect(measure(x, sizes, batches, options.seconds) for x in ("fm", "pair")),
    )
    output.finish(run, options.out)


if __name__ == "__main__":
    main()
