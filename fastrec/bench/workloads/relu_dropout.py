"""A hidden layer's bias, ReLU and dropout. Dropout is off here: its masks could not be compared."""

from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, UNITS, Benchmark, Contract, Cost, Workload, random_inputs

INPUTS = {"x": "BD", "bias": "D"}


def oracle(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).relu()


def in_place(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).relu_()


def contract_inputs(B: int, D: int) -> list[Tensor]:
    x, bias = random_inputs(INPUTS, B=B, D=D)
    return [x, bias + 1]  # so that most results pass the ReLU


WORKLOAD = Workload(
    name="relu_dropout",
    function=ops.relu_dropout,
    axes={"B": BATCH, "D": UNITS},
    inputs=INPUTS,
    contract=Contract(
        oracle=oracle,
        eager=oracle,
        small=(5, 6),
        awkward=((19, 67), (131, 3)),
        large=((1021, 400), (3, 40001)),
        make_inputs=contract_inputs,
        operator_arguments=lambda x, bias: (x, bias, None, None, 0.0),
    ),
    benchmark=Benchmark(
        rivals={"plain": in_place},
        multiply_adds=lambda B, D: B * D,
        plain_cost=lambda B, D: Cost(values=B * D),
        other_shapes=("B=4096 D=400",),
    ),
)
