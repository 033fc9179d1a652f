"""The stages of `make gpu-check` on a card, in order of value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tests:
    """The tests under `paths` that have "cuda" in their ids, and match pytest's `-k keywords`."""

    paths: tuple[str, ...]
    keywords: str = "cuda"


@dataclass(frozen=True)
class Script:
    """Python's arguments. The folder for results is added as the last."""

    arguments: tuple[str, ...]


TRAINING_PATHS = tuple(
    f"tests/gpu/test_{x}.py" for x in ("training", "waiting", "bad_ids", "models", "devices")
)
CONTRACT_PATHS = ("tests/ops", "tests/optim", "tests/nn", "tests/models", "tests/integrations")
# The fewest tests that hold every kernel to its formula, in float32 and in bfloat16.
KERNEL_TESTS = (
    "test_matches_a_literal_loop_over_pairs",
    "test_half_types_are_no_worse_than_eager and bfloat16",
    "matches_the_formula_when_forced",
    "test_text_cnn_gives_the_same_bits_however_the_positions_are_split",
    "test_ipnn_with_long_embeddings_recomputes_what_cancels",
    "test_a_sparse_gradient_names_the_touched_rows_alone",
    "test_every_back_end_drops_the_same_values",
    "test_touched_rows_move_as_dense_ones",
    "test_any_dtype_and_layout and bfloat16",
)
_KERNELS = " or ".join(f"({test})" for test in KERNEL_TESTS)
_COMPILING = "compil or opcheck"
_SPEEDUPS = ("-m", "bench.operations.speedups", "--device", "cuda", "--cases")

STAGES = {
    "kernels": Tests(CONTRACT_PATHS, _KERNELS),
    "training": Tests(TRAINING_PATHS),
    "headline": Script((*_SPEEDUPS, "headline", "--out")),
    "steps": Script(("-m", "bench.training.steps", "--device", "cuda", "--out")),
    "contract": Tests(CONTRACT_PATHS, f"not ({_KERNELS}) and not ({_COMPILING})"),
    "compile": Tests(CONTRACT_PATHS, f"not ({_KERNELS}) and ({_COMPILING})"),
    "table": Script((*_SPEEDUPS, "other", "--out")),
    "pages": Script(("-m", "bench.results")),
}
