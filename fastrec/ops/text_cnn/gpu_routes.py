"""Chooses `text_cnn`'s route, by the card and the sizes of the batch and the table.

Finding a batch's distinct words would make the host wait. So the method "projected" multiplies the
whole table by the filters once, and then only gathers and adds. The other two are for a table that
is large beside the batch. "direct" multiplies each window as it is looked up. Where cuBLAS does
that product faster, "gathered" copies out each token's vector and projects those.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._triton.launcher import compiling_only, is_first_call
from fastrec.ops._triton.split_k import count_splits
from fastrec.ops._triton.tiles import cdiv

MAX_SPLITS = 8
MIN_SPLIT_LENGTH = 64  # tokens

Method = Literal["direct", "gathered", "projected"]


class Route(NamedTuple):
    method: Method
    splits: int = 1  # programs among which the forward pass shares each text's positions


def choose_route(tokens: Tensor, table: Tensor, weight: Tensor) -> Route:
    """Projects the table if multiplying it is less work than multiplying each token."""
    (batch, max_length), (filters, channels, taps) = tokens.shape, weight.shape
    growth = max(1, taps * filters // max(channels, 1))  # from the table to its projections
    if 0 < table.shape[0] * growth * 3 // 2 <= tokens.numel():
        return Route("projected")
    splits = count_splits(batch, min(MAX_SPLITS, cdiv(max_length, MIN_SPLIT_LENGTH)))
    return Route(_method_for_large_table(weight) if len(table) else "direct", splits)


def _method_for_large_table(weight: Tensor) -> Method:
    return "gathered" if gpu.has_slow_float32_products(weight) else "direct"


def launch_on_route(
    launcher: Callable[..., None],
    route: Route,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    **others: Any,
) -> None:
    """Calls `launcher(route, tokens, table, weight, **others)`, having compiled every route."""
    options = [x for x in others.values() if not isinstance(x, float)]
    if is_first_call(launcher, weight.shape, tokens, table, weight, *options):
        with compiling_only():  # One text and one word keep the scratch small.
            for other in (Route("projected"), Route(_method_for_large_table(weight), splits=2)):
                launcher(other, tokens[:1], table[:1], weight, **others)
    launcher(route, tokens, table, weight, **others)
