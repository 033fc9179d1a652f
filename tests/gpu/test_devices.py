"""Each GPU gets Triton or the formulas by one decision, and the formulas suit a GPU."""

import os
import subprocess
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import fastrec
from fastrec import backend, cli
from fastrec.backend import gpu
from fastrec.ops import _pairs
from fastrec.ops._core.backends import Backends
from fastrec.ops._embedding import fields
from tests.compare import evaluate
from tests.gpu.devices import needs_gpu, waiting_for_the_gpu
from tests.ops.entries import every_entry

triton = pytest.importorskip("triton")

H100, T4, V100 = ("H100", 9, 0), ("T4", 7, 5), ("V100", 7, 0)
# Each obstacle has a card, what else must be patched, and the words that give the reason.
OBSTACLES = {
    "rocm": (("MI300X", 9, 4), {"torch.version.hip": "7.0"}, "this torch is for ROCm"),
    "sm_70": (V100, {}, "this card is sm_70"),
    "sm_75": (T4, {}, "this card is sm_75"),
    "no_triton": (H100, {"fastrec.backend.gpu.HAS_TRITON": False}, "Triton is not installed"),
    "old_triton": (H100, {"triton.__version__": "3.5.1"}, "3.6 or later, and this is 3.5.1"),
    "no_build": (
        H100,
        {"fastrec.backend.probe.run": mock.Mock(side_effect=OSError("source\nNo C compiler"))},
        "cannot build and run a kernel here (OSError: No C compiler)",
    ),
}
FM = Backends("fastrec.ops.fm")


class GpuTensor:
    """Has what the choice of a back end asks of a tensor."""

    is_cpu, is_cuda, dtype = False, True, torch.float32

    def __init__(self, index):
        self.device = torch.device("cuda", index)


@pytest.fixture
def machine(monkeypatch):
    """A machine with the cards in `machine.cards`, about which nothing has been decided yet."""
    made = SimpleNamespace(cards=[], probe=mock.Mock())

    def properties(index):
        name, major, minor = made.cards[index]
        return SimpleNamespace(name=name, major=major, minor=minor)

    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr("fastrec.backend.probe.run", made.probe)
    monkeypatch.setattr(backend, "_warned_gpus", set())
    monkeypatch.setattr(backend.current, "cuda", "triton")
    forget_decisions()
    yield made
    forget_decisions()


def forget_decisions():
    gpu.card.cache_clear()
    gpu.obstacle.cache_clear()


@pytest.fixture(params=OBSTACLES)
def reason(request, machine, monkeypatch):
    """Gives the machine one card that Triton cannot serve."""
    card, patches, words = OBSTACLES[request.param]
    machine.cards.append(card)
    for name, value in patches.items():
        monkeypatch.setattr(name, value)
    return words


def with_warnings(function):
    """Returns the function's result, and the messages of fastrec's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    return result, [str(x.message) for x in caught if str(x.message).startswith("fastrec")]


def test_an_obstacle_is_found_once_and_named_in_one_warning(reason):
    answers, [message] = with_warnings(lambda: [FM.has_kernel(GpuTensor(0)) for _ in range(3)])
    assert answers == [False] * 3
    assert "formulas on cuda:0" in message
    assert reason in message
    assert gpu.obstacle.cache_info().misses == 1


def test_a_first_call_under_the_compiler_gives_the_same_one_warning(reason):
    tensor = GpuTensor(0)

    @torch.compile(backend="eager", fullgraph=True)
    def step(x):
        return x + 1 if FM.has_kernel(tensor) else x - 1

    torch.compiler.reset()
    results, [message] = with_warnings(lambda: [step(torch.zeros(())).item() for _ in range(2)])
    assert results == [-1, -1]
    assert reason in message
    assert with_warnings(lambda: FM.has_kernel(tensor)) == (False, [])


def gpu_line_of_info(machine, capsys):
    with (
        mock.patch.object(torch.cuda, "is_available", return_value=True),
        mock.patch.object(torch.cuda, "device_count", return_value=len(machine.cards)),
    ):
        assert with_warnings(cli.info) == (None, [])
    [line] = [x for x in capsys.readouterr().out.splitlines() if x.startswith("GPU back end")]
    return line.removeprefix("GPU back end").strip()


def test_info_names_the_obstacle(reason, machine, capsys):
    line = gpu_line_of_info(machine, capsys)
    assert line.startswith(f"PyTorch formulas on {machine.cards[0][0]}, since")
    assert reason in line


def test_each_of_several_cards_has_its_own_decision(machine):
    machine.cards += [H100, T4, H100, V100]
    tensors = [GpuTensor(index) for index in range(4)] * 2
    answers, messages = with_warnings(lambda: [FM.has_kernel(x) for x in tensors])
    assert answers == [True, False, True, False] * 2
    assert machine.probe.call_args_list == [mock.call(0), mock.call(2)]
    for message, card in zip(messages, ["cuda:1 (T4)", "cuda:3 (V100)"], strict=True):
        assert card in message


def test_info_lists_each_kind_of_card_once(machine, capsys):
    machine.cards += [H100, T4, H100]
    served, refused = gpu_line_of_info(machine, capsys).split("; ")
    assert served == "Triton on H100"
    assert refused.startswith("PyTorch formulas on T4, since")
    assert backend.describe([2])["GPU back end"] == served


def test_formulas_that_were_asked_for_need_no_probe_and_no_warning(machine, capsys):
    machine.cards.append(H100)
    with fastrec.use_backend("reference"):
        assert with_warnings(lambda: FM.has_kernel(GpuTensor(0))) == (False, [])
        line = gpu_line_of_info(machine, capsys)
    assert line == "PyTorch formulas on H100, since they were asked for"
    machine.probe.assert_not_called()


WITHOUT_A_COMPILER = """
import warnings
from tests.compare import assert_matches
from tests.ops.entries import GPU_ENTRIES

warnings.simplefilter("always")
for entry in GPU_ENTRIES:
    assert_matches(entry, entry.oracle, entry.make(device="cuda"))
"""


@needs_gpu
def test_cuda_without_a_c_compiler_gives_right_results_and_one_warning(tmp_path, pytestconfig):
    environment = os.environ | {"CC": str(tmp_path / "missing"), "TRITON_CACHE_DIR": str(tmp_path)}
    environment.pop("FASTREC_BACKEND", None)
    command = [sys.executable, "-c", WITHOUT_A_COMPILER]
    done = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Warning: fastrec uses") == 1, done.stderr
    assert "fastrec uses plain PyTorch formulas on cuda:0" in done.stderr


@needs_gpu
@every_entry
def test_cuda_formulas_neither_copy_from_the_host_nor_wait(entry):
    inputs = entry.make(device="cuda")
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with fastrec.use_backend("reference"):
        evaluate(entry, inputs)
        # The profiler also sees copies that do not wait.
        with torch.profiler.profile(activities=activities) as profile:
            with waiting_for_the_gpu(allowed=False):
                evaluate(entry, inputs)
            torch.cuda.synchronize()
    assert not [event.name for event in profile.events() if "HtoD" in event.name]


@every_entry
def test_formulas_keep_their_indices_from_a_first_call_in_inference_mode(entry):
    """Autograd refuses to save an inference tensor, so the second call would fail with one."""
    _pairs._cached_indices.cache_clear()
    fields._cpu_layouts.cache_clear()
    inputs = entry.make()
    with fastrec.use_backend("reference"):
        with torch.inference_mode():
            expected = entry(*inputs)
        # These are the ways in which the host's data becomes a tensor.
        with (
            mock.patch.object(torch, "from_numpy", wraps=torch.from_numpy) as from_numpy,
            mock.patch.object(torch, "tensor", wraps=torch.tensor) as tensor,
            mock.patch.object(torch, "as_tensor", wraps=torch.as_tensor) as as_tensor,
        ):
            _, (out, *_) = evaluate(entry, inputs)
    assert from_numpy.call_count + tensor.call_count + as_tensor.call_count == 0
    torch.testing.assert_close(out, expected)
