"""Finds patterns in a kernel's IR that some releases of Triton or ptxas compile wrongly.

A pattern is refused under every release, so that the newest one guards the users of older ones.
"""

import re

from tests.gpu.offline.ir import LOOPS, parse, walk


def shares_an_accumulator(ttir):
    """Whether a loop carries one accumulator through two products.

    For sm_100, Triton 3.6 and 3.7 then read it without waiting for the second (Triton issue 10821).
    """
    for loop in (x for x in walk(parse(ttir)) if x.name in LOOPS):
        for index, (name, _) in enumerate(loop.carried):
            if (_count_in_loop(loop, {name: 0})[index] or 0) >= 2:
                return True
    return False


def _count_in_loop(loop, counts):
    """Follows one iteration. A `while` has two regions, and hands its values on between them."""
    if loop.name == "scf.for":
        return _count_products(loop.regions[0], counts)
    condition, body = loop.regions
    _, *handed_on = _count_products(condition, counts)
    names = body[0].results if body[0].name == "block" else []
    return _count_products(body, counts | dict(zip(names, handed_on, strict=True)))


def _count_products(region, counts):
    """Returns, for each value that the region yields, the products that have added to it.

    `counts` has that number for the values known to hold the accumulator. Others get None.
    """
    counts = dict(counts)
    for instruction in region:
        found = [None] * len(instruction.results)
        if instruction.name == "tt.dot":
            before = counts.get(instruction.operands[2])
            found = [None if before is None else before + 1]
        elif instruction.name == "scf.if" and instruction.results:
            branches = [_count_products(branch, counts) for branch in instruction.regions]
            found = [_most(both) for both in zip(*branches, strict=True)]
        elif instruction.name in LOOPS:
            first = {name: counts.get(value) for name, value in instruction.carried}
            found = _count_in_loop(instruction, counts | first)
        elif instruction.name in ("scf.yield", "scf.condition"):
            return [counts.get(value) for value in instruction.operands]
        counts.update(zip(instruction.results, found, strict=False))
    return []


def _most(counts):
    return max((count for count in counts if count is not None), default=None)


def leaves_registers_in_flight(ttgir):
    """Whether a WGMMA whose A operand is in registers outlives a wait or its loop's iteration.

    The next iteration rewrites those registers, and ptxas before 13.3 may also reuse them after a
    wait that lets the product run on (Triton issue 9433).
    """
    return any(
        _outlives_its_wait(region, in_loop=instruction.name in LOOPS)
        for instruction in walk(parse(ttgir))
        for region in instruction.regions
    )


def _outlives_its_wait(region, in_loop):
    in_flight = []  # For each running product, oldest first, it says whether A is in registers.
    for instruction in walk(region):
        if instruction.name == "ttng.warp_group_dot" and "isAsync = true" in instruction.text:
            in_flight.append(re.search(r"\} : tensor<", instruction.text) is not None)
        elif instruction.name == "ttng.warp_group_dot_wait":
            left = int(re.search(r"pendings = (\d+)", instruction.text)[1])
            in_flight = in_flight[-left:] if left else []
            if any(in_flight):
                return True
    return in_loop and any(in_flight)
