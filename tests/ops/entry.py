"""One variant of a workload from `fastrec.bench.workloads`, as the contract tests call it."""

import contextlib
import importlib
import itertools
from dataclasses import dataclass
from unittest import mock

import torch

from fastrec.bench.workload import Variant, Workload, convert_inputs, random_inputs
from tests.conftest import operation_classes

# These are taken at import, before any test can replace them with the `no_formula` guard.
FORMULAS = {kind.name: kind.reference for kind in operation_classes()}


@dataclass(frozen=True, eq=False)
class Entry:
    """An operation with its options fixed. Calling it calls fastrec."""

    workload: Workload
    variant: Variant
    packed: bool | None = None  # forces one of the two C++ routes, inside `route()`

    def __str__(self):
        options = [f"{name}={value}" for name, value in self.options.items() if value is not True]
        route = [self.route_name] if self.route_name else []
        return "-".join([self.op, *options, *route, *self.variant.inputs.values()])

    @property
    def op(self):
        return self.workload.name

    @property
    def contract(self):
        return self.workload.contract

    @property
    def options(self):
        return self.variant.options

    # Shapes and inputs.

    @property
    def axes(self):
        """A letter for each size, in order. The batch is first."""
        return self.contract.axes or "".join(self.workload.axes)

    @property
    def inputs(self):
        """Each input's axes, by its name."""
        return {**(self.contract.inputs or self.workload.inputs), **self.variant.inputs}

    @property
    def small(self):
        return self.contract.small

    @property
    def awkward(self):
        return self.contract.awkward

    @property
    def large(self):
        return self.contract.large

    def edge_sizes(self):
        """Yields the small sizes with 0 or 1 on each axis in turn, and then 1 on all."""
        for index, size in itertools.product(range(len(self.axes)), (0, 1)):
            if size > 0 or self.axes[index] not in self.contract.never_zero:
                yield (*self.small[:index], size, *self.small[index + 1 :])
        yield (1,) * len(self.axes)

    def make(self, sizes=None, dtype=torch.float32, device="cpu"):
        """Draws inputs, of the small sizes by default. The floating-point ones need gradients."""
        shape = dict(zip(self.axes, sizes or self.small, strict=True))
        if self.contract.make_inputs:
            inputs = self.contract.make_inputs(**shape, **self.options)
        else:
            inputs = random_inputs(self.inputs, **shape)
        return convert_inputs(inputs, device, dtype)

    # Four ways to compute the same function.

    def __call__(self, *inputs, **options):
        return (self.contract.function or self.workload.function)(
            *inputs, **self.options, **options
        )

    def reference(self, *inputs):
        """Computes the product's own formula, which is quick enough for large sizes."""
        return FORMULAS[self.op](*self.arguments(inputs))

    def oracle(self, *inputs):
        return self.contract.oracle(*inputs, **self.options)

    def eager(self, *inputs):
        return self.contract.eager(*inputs, **self.options)

    def arguments(self, inputs):
        """Returns the arguments of the registered operator and of the reference formula."""
        if self.contract.operator_arguments:
            return self.contract.operator_arguments(*inputs, **self.options)
        return (*inputs, *self.options.values())

    # Back ends and routes.

    def has_kernel(self, backend):
        """Whether a kernel runs on this back end. Otherwise the reference formula does."""
        if backend.name == "reference":
            return False
        return self.workload.has_kernel("cpu") if backend.compiled else self.has_gpu_kernel

    @property
    def has_gpu_kernel(self):
        return self.workload.has_kernel("gpu")

    @property
    def has_two_routes(self):
        return self.workload.has_kernel("cpu") and hasattr(self._cpu_launchers, "prefers_packed")

    @property
    def route_name(self):
        return {None: None, True: "packed", False: "direct"}[self.packed]

    def route(self):
        """Returns a context in which the C++ kernels take this entry's route."""
        if self.packed is None:
            return contextlib.nullcontext()
        return mock.patch.object(self._cpu_launchers, "prefers_packed", return_value=self.packed)

    @property
    def _cpu_launchers(self):
        return importlib.import_module(f"fastrec.ops.{self.op}.cpu")
