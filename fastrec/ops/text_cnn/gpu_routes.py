"""Chooses `text_cnn`'s route, by the sizes of the batch and the table.

Finding a batch's distinct words would make the host wait. So the route "projected" multiplies the
whole table by the filters once, and then only gathers and adds. The route "direct" is for a table
that is large beside the batch, and multiplies each window as it is looked up.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor

from fastrec.ops._triton.launcher import compiling_only
from fastrec.ops._triton.split_k import count_splits
from fastrec.ops._triton.tiles import cdiv

MAX_SPLITS = 8
MIN_SPLIT_LENGTH = 64  # tokens

_compiled_models: set[tuple[Any, ...]] = set()


class Route(NamedTuple):
    method: Literal["direct", "projected"]
    splits: int = 1  # programs among which the forward pass shares each text's positions


def choose_route(tokens: Tensor, table: Tensor, weight: Tensor) -> Route:
    """Projects the table if multiplying it is less work than multiplying each token."""
    (batch, max_length), (filters, channels, taps) = tokens.shape, weight.shape
    growth = max(1, taps * filters // max(channels, 1))  # from the table to its projections
    if 0 < table.shape[0] * growth * 3 // 2 <= tokens.numel():
        return Route("projected")
    return Route("direct", count_splits(batch, min(MAX_SPLITS, cdiv(max_length, MIN_SPLIT_LENGTH))))


def launch_on_route(
    launcher: Callable[..., None],
    route: Route,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    **others: Any,
) -> None:
    """Calls `launcher(route, tokens, table, weight, **others)`.

    A model's first call compiles the other routes too, so that no later batch size has to.
    """
    arguments = (tokens, table, weight, *others.values())
    dtypes = [x.dtype if isinstance(x, Tensor) else x is None for x in arguments]
    model = (launcher, weight.shape, others["pad_left"], others.get("pad_right"), *dtypes)
    if model not in _compiled_models:
        _compiled_models.add(model)
        with compiling_only():  # One row of the table keeps the scratch small.
            for other in (Route("projected"), Route("direct", splits=2)):
                launcher(other, tokens, table[:1], weight, **others)
    launcher(route, tokens, table, weight, **others)
