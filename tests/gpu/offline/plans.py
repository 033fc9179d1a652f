"""Which cases each target gets, in the quick subset and in the full matrix."""

import itertools

from torch import bfloat16, float16, float32

from tests.gpu.offline import cases
from tests.gpu.offline.cases import passes, timed_sizes
from tests.ops.entries import GPU_ENTRIES

OPERATIONS = [*dict.fromkeys(entry.op for entry in GPU_ENTRIES), "update_rows"]
LOOKUPS = ("lookup", "lookup_fm", "lookup_ffm")
# Their tiles go to the tensor cores, where the compilers have had their faults.
MULTIPLYING = ("fm_dense", "ipnn", "opnn", "pair_inner", "pair_kernel", "text_cnn")
THOROUGH_TARGETS = ("sm_90", "sm_100")  # whose products are asynchronous
SHORT_ROWS = (4, 8, 12)
# Tiles are powers of two that cover a size, up to a limit. With every axis at this size, a launcher
# chooses all its largest tiles together.
LARGEST = 144

ENTRIES = {str(entry): entry for entry in GPU_ENTRIES}
# An operation's first entry for each form of its inputs. The others only have other options.
MAIN_ENTRIES = list({(e.op, *e.inputs.values()): e for e in reversed(GPU_ENTRIES)}.values())[::-1]


def plan(target, quick):
    """Returns the target's cases."""
    if not target.gets_kernels:
        small = [passes(entry, entry.small, float32) for entry in GPU_ENTRIES]
        return [*small, cases.row_update("Adam", 16, float32)]
    if quick:
        return _quick_cases().get(target.name, [])
    found = list(_basic_cases())
    if target.name in THOROUGH_TARGETS:
        found += _further_cases()
    return list({case.name: case for case in found}.values())


def _typical(entry, dtype, **options):
    return passes(entry, [*timed_sizes(entry), *entry.awkward][0], dtype, **options)


def _uniform(entry, size, dtype, **options):
    """Has every axis at `size`, except those that no tile depends on."""
    fixed = {"B": 3, "V": 9, "T": min(size, 5)}
    if entry.op in LOOKUPS:
        fixed["N"] = min(size, 30)
    return passes(entry, tuple(fixed.get(axis, size) for axis in entry.axes), dtype, **options)


def _quick_cases():
    """Spreads the operations and dtypes over the cards, so that every operation is built."""

    def typical(name, dtype):
        return _typical(ENTRIES[name], dtype)

    def any_batch(name, dtype):
        return passes(ENTRIES[name], ENTRIES[name].awkward[0], dtype, other_batches=True)

    return {
        "sm_80": [
            typical("opnn", float32),
            typical("pair_inner", float16),
            typical("ffm-reduce=all", bfloat16),
            any_batch("relu_dropout", bfloat16),
            cases.short_rows("lookup", 12),
            cases.row_update("Adagrad", 12, float32),
        ],
        "sm_89": [
            typical("ipnn", float32),
            typical("pair_kernel-PM", float16),
            any_batch("fm", float32),
            any_batch("pair_product", bfloat16),
            cases.short_rows("lookup_fm", 4),
            *(cases.changing_widths(op) for op in LOOKUPS),
            cases.row_update("Adam", 16, bfloat16, all_rows=True),
        ],
        "sm_90": [
            typical("fm_dense", bfloat16),  # With more stages, it leaves a WGMMA in flight.
            typical("text_cnn-padding=0", bfloat16),
            typical("pair_kernel-MPM", bfloat16),
            typical("ipnn-squared=False", float16),
            typical("opnn", bfloat16),
        ],
        "sm_100": [
            typical("ipnn", bfloat16),  # Its GEMM with high and low parts has two products a step.
            any_batch("fm_dense", float32),
            any_batch("text_cnn-padding=2", float32),
            cases.short_rows("lookup_ffm", 8),
        ],
    }


def _basic_cases():
    """Yields what every card gets: the benchmarks' shapes, and the most shared memory."""
    for entry, dtype in itertools.product(MAIN_ENTRIES, (float32, bfloat16)):
        yield _typical(entry, dtype)
        if entry.op in MULTIPLYING:
            yield _uniform(entry, LARGEST, dtype)
    yield _typical(ENTRIES["ipnn-squared=False"], bfloat16)  # Its gradients take the direct route.
    yield from (cases.short_rows(op, 12) for op in LOOKUPS)
    yield cases.row_update("Adam", 16, float32, all_rows=True)
    yield cases.row_update("Adagrad", 12, float32)


def _further_cases():
    """Yields the other options, dtypes and tiles. float16 has the tiles of bfloat16."""
    for entry in GPU_ENTRIES:
        yield from (passes(entry, sizes, bfloat16) for sizes in timed_sizes(entry))
        yield passes(entry, entry.awkward[0], float32, other_batches=True)
    for entry in MAIN_ENTRIES:
        yield from (passes(entry, sizes, float32) for sizes in timed_sizes(entry))
        yield passes(entry, entry.awkward[1], float16)
        yield _uniform(entry, 1, float32)
        if entry.op not in MULTIPLYING:
            yield _uniform(entry, LARGEST, bfloat16)
            continue
        yield from (_uniform(entry, size, bfloat16) for size in (30, 64))
        yield _typical(entry, float32, tf32=True)
        learned = [name for name in entry.inputs if name not in ("tokens", "bias")]
        if len(learned) > 1:
            yield from (_typical(entry, bfloat16, only_input=name) for name in learned)
    for op in LOOKUPS:
        yield cases.changing_widths(op)
        yield from (cases.short_rows(op, dim) for dim in SHORT_ROWS)
    yield from (cases.row_update("Adagrad", dim, float32) for dim in (1, *SHORT_ROWS, LARGEST))
    for optimizer, dtype in zip(
        cases.OPTIMIZERS, (float32, float16, bfloat16, float32), strict=True
    ):
        yield cases.row_update(optimizer, 10, dtype, all_rows=True)
    yield from (cases.row_update("Adam", dim, float32, all_rows=True) for dim in (1, 156))
