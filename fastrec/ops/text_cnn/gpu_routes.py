"""Chooses `text_cnn`'s route, by the sizes of the batch and the table.

Finding a batch's distinct words would make the host wait. So the route "projected" multiplies the
whole table by the filters once, and then only gathers and adds. The route "direct" is for a table
that is large beside the batch, and multiplies each window as it is looked up.
"""

from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor

from fastrec.ops._triton.launcher import compiling_only

Route = Literal["direct", "projected"]

_compiled_models: set[tuple[Any, ...]] = set()


def choose_route(tokens: Tensor, table: Tensor, weight: Tensor) -> Route:
    """Returns "projected" if multiplying the table is less work than multiplying each token."""
    filters, channels, taps = weight.shape
    growth = max(1, taps * filters // max(channels, 1))  # from the table to its projections
    return "projected" if 0 < table.shape[0] * growth * 3 // 2 <= tokens.numel() else "direct"


def launch_on_chosen_route(
    launcher: Callable[..., None], tokens: Tensor, table: Tensor, weight: Tensor, **others: Any
) -> None:
    """Calls `launcher(route, tokens, table, weight, **others)` with the route that suits the batch.

    A model's first call compiles the other route too, so that no later batch size has to.
    """
    route = choose_route(tokens, table, weight)
    arguments = (tokens, table, weight, *others.values())
    model = (launcher, weight.shape, *[getattr(x, "dtype", x) for x in arguments])
    if model not in _compiled_models:
        _compiled_models.add(model)
        other_route = "direct" if route == "projected" else "projected"
        with compiling_only():  # One row of the table keeps the scratch small.
            launcher(other_route, tokens, table[:1], weight, **others)
    launcher(route, tokens, table, weight, **others)
