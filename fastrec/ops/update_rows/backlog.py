"""Steps on all rows that leave the untouched rows for later. Only the C++ kernels have them."""

from typing import Any

import torch
from torch import Tensor

from fastrec.backend import current, empty_table
from fastrec.ops._core.backends import uses_cpp
from fastrec.ops.update_rows import has_kernel, update_rows
from fastrec.ops.update_rows.cpu import as_one_field
from fastrec.ops.update_rows.rule import Rule, States

# After this many steps every row catches up, and the history starts anew. That costs one pass over
# the table, beyond arithmetic that was due anyway.
MAX_STEPS = 1024
# Finding and gathering one row costs about as much as a pass over this many values. A table that
# has fewer for each row of the gradient, as linear terms may, is quicker to step at once.
MIN_VALUES_PER_ROW = 128


class Backlog:
    """The steps that the rows of one table `[R, M]` have yet to take.

    A replayed step has the bits of `update_rows(..., all_rows=True)`, so no result depends on when
    a row catches up. For the same reason, catching up does not raise the table's version counter.
    """

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight
        self._steps = 0
        # `_start_history` sets these, and they stay until every row has caught up.
        self._history: Tensor  # [MAX_STEPS, members of a Rule]
        self._steps_taken: Tensor  # [R], each row's number of steps of the history
        self._states = States()
        self._kernels: Any = None

    def step(self, rows: Tensor, grad: Tensor, rule: Rule, states: States) -> None:
        """Steps the `rows` now and the others later, or all now where that is quicker or needed."""
        same_states = all(new is old for new, old in zip(states, self._states, strict=True))
        if not same_states or self._kernels is not current.kernels or self._steps == MAX_STEPS:
            self.catch_up_all()
        if not self._can_defer(grad, states):
            self.catch_up_all()
            update_rows(self._weight, rows, grad, rule, states, all_rows=True)
            return
        if self._steps == 0:
            self._start_history(states)
        self.catch_up(rows[:, None], as_one_field(len(self._weight)))
        update_rows(self._weight, rows, grad, rule, states)
        # NumPy takes a fraction of torch's time over such small assignments.
        self._history.numpy()[self._steps] = [float(x) for x in rule]
        self._steps += 1
        self._steps_taken.numpy()[rows.numpy()] = self._steps

    def catch_up(self, ids: Tensor | None, layout: Tensor | None) -> None:
        """Brings up to date the rows that a look-up of `ids` with this field layout would read."""
        if self._steps > 0:
            history = self._history[: self._steps]
            self._kernels.replay_steps(
                ids, layout, history, self._steps_taken, self._weight, *self._states
            )

    def catch_up_all(self) -> None:
        self.catch_up(ids=None, layout=None)
        self._steps, self._states = 0, States()

    def _can_defer(self, grad: Tensor, states: States) -> bool:
        weight = self._weight
        # The choice lasts as long as the history, since leaving one costs a pass of its own.
        if self._steps == 0 and weight.numel() < MIN_VALUES_PER_ROW * len(grad):
            return False
        dtypes = {x.dtype for x in (weight, *states) if x is not None}
        is_wide = dtypes <= {torch.float32, torch.float64}  # A replay never rounds to 16 bits.
        return is_wide and uses_cpp(weight) and has_kernel(weight, grad)

    def _start_history(self, states: States) -> None:
        weight = self._weight
        self._history = weight.new_empty(MAX_STEPS, len(Rule._fields))
        self._steps_taken = empty_table([len(weight)], weight.device, torch.int32).zero_()
        self._states, self._kernels = states, current.kernels
