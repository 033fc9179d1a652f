"""Every operation has one workload, whose oracle is independent of the product."""

import ast
import re
from pathlib import Path

import pytest

from fastrec import ops
from fastrec.bench import workloads
from fastrec.bench.cases import BENCHMARKS, GPU_CASES, HEADLINE, OTHER_CASES, default_shape
from fastrec.bench.workloads import WORKLOADS


def test_every_public_operation_has_a_workload_with_benchmarks():
    assert set(BENCHMARKS) == set(ops.__all__) - {"raise_deferred_errors"}


def test_each_workload_is_in_the_module_of_its_name():
    assert [workload.name for workload in WORKLOADS.values()] == list(WORKLOADS)


@pytest.mark.parametrize("op", BENCHMARKS)
def test_the_default_shape_gives_every_axis(op):
    assert re.findall(r"(\w+)=\d+", default_shape(op)) == list(WORKLOADS[op].axes)


def test_no_workload_imports_a_reference_formula():
    """An oracle or a rival built on the product's formula would share its mistakes."""
    for path in Path(workloads.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
                assert "reference" not in ast.unparse(node), path.name


def test_ids_are_distinct_and_suit_pytest():
    ids = [case.id for case in (*HEADLINE, *OTHER_CASES, *GPU_CASES)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[\w-]+", name) for name in ids)
