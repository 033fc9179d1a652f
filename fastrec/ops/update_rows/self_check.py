"""The self-check of the row update's Triton kernels.

They change their arguments in place, so a trial comes before their first launch and not after it.
"""

from collections.abc import Callable, Hashable
from types import ModuleType

import torch
from torch import Tensor

from fastrec.ops._core.backends import Backends
from fastrec.ops._core.self_check import builds_are_compiled
from fastrec.ops._core.torch_compat import capturing_cuda_graph
from fastrec.ops._core.trial import Trial, exact_copy
from fastrec.ops.update_rows import reference
from fastrec.ops.update_rows.rule import Rule, States

TABLE_ROWS = 9
ENTRIES = 150  # so that some rows' segments cross the edges of chunks
# Every stage changes the weight by about its own size, so that none hides in the rounding.
TRIAL_RULE = Rule(
    lr=0.25, decay_factor=0.75, weight_decay=0.5, one_minus_beta1=0.25, beta2=0.75,
    one_minus_beta2=0.25, eps=0.125, momentum=0.5, one_minus_dampening=0.75,
)  # fmt: skip


class CheckedLaunchers:
    """Gives the module `gpu` for a call whose kernels have proved themselves, or `reference`."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._proven: set[Hashable] = set()

    def for_update(
        self, weight: Tensor, grad: Tensor, rule: Rule, states: States, all_rows: bool
    ) -> ModuleType:
        on_device = any(isinstance(x, Tensor) and x.is_cuda for x in rule)
        dtypes = tuple([None if x is None else x.dtype for x in states])
        options = ("update", rule.centered, rule.nesterov, on_device, dtypes, all_rows)

        def run_trial() -> None:
            trial, rows, trial_weight, trial_grad = _draw(weight, grad)
            if all_rows:
                rows = rows - rows % 2  # The odd rows have no gradient.
            given = TRIAL_RULE._replace(centered=rule.centered, nesterov=rule.nesterov)
            drawn = States(*(x if x is None else trial.floats_like(x, trial.rows) for x in states))
            for square in (drawn.exp_avg_sq, drawn.max_exp_avg_sq):
                if square is not None:
                    square.abs_().add_(25)  # above any square of `exp_avg`
            exact_weight, exact_states = exact_copy(trial_weight), States(*map(exact_copy, drawn))
            reference.update_rows(
                exact_weight, rows.cpu(), exact_copy(trial_grad), given, exact_states, all_rows
            )
            if on_device:
                given = given._replace(lr=torch.tensor(given.lr, device=weight.device))
            self._backends.gpu.update_rows(trial_weight, rows, trial_grad, given, drawn, all_rows)
            trial.compare("the weight", trial_weight, exact_weight)
            for name, found, expected in zip(States._fields, drawn, exact_states, strict=True):
                if found is not None and expected is not None:
                    trial.compare(name, found, expected)

        return self._choose(weight, grad, options, run_trial)

    def for_adding(self, table: Tensor, sums: Tensor) -> ModuleType:
        def run_trial() -> None:
            trial, rows, trial_table, trial_sums = _draw(table, sums)
            expected = exact_copy(trial_table).index_add(0, rows.cpu(), exact_copy(trial_sums))
            self._backends.gpu.add_rows(trial_table, rows, trial_sums)
            trial.compare("a dense gradient", trial_table, expected)

        return self._choose(table, sums, "add", run_trial)

    def for_summing(self, grad: Tensor, table_rows: int) -> ModuleType:
        def run_trial() -> None:
            trial, rows, _, trial_grad = _draw(grad, grad)
            size = max(table_rows, TABLE_ROWS)  # It decides the dtype in which rows are sorted.
            sorted_rows, sums = self._backends.gpu.sum_rows(rows, trial_grad, size)
            starts = torch.searchsorted(sorted_rows, sorted_rows).unique()
            _, expected = reference.sum_rows(rows.cpu(), exact_copy(trial_grad), size)
            trial.compare("the sum of each row", sums[starts], expected)

        return self._choose(grad, grad, "sum", run_trial)

    def _choose(
        self, weight: Tensor, grad: Tensor, options: Hashable, run_trial: Callable[[], None]
    ) -> ModuleType:
        layouts = (weight.shape[1], weight.dtype, weight.stride(), grad.dtype, grad.stride())
        key = (weight.device, layouts, options)
        if key not in self._proven and builds_are_compiled(weight) and not capturing_cuda_graph():
            if not self._backends.self_check.passes((weight, grad, options), run_trial):
                return reference
            self._proven.add(key)
        return self._backends.gpu


def _draw(weight: Tensor, grad: Tensor) -> tuple[Trial, Tensor, Tensor, Tensor]:
    """Returns a trial, its entries' rows, a small table and the entries' gradients."""
    trial = Trial(max(1, min(TABLE_ROWS, len(weight))), (weight, grad))
    rows = trial.ints_like(weight.new_empty(0, dtype=torch.int64), (ENTRIES,), trial.rows)
    return trial, rows, trial.floats_like(weight, trial.rows), trial.floats_like(grad, ENTRIES)
