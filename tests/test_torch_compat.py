"""fastrec survives a release of torch that renames the private names that it uses."""

import re
import subprocess
import sys

from fastrec.ops._core import torch_compat

# torch itself still needs its private names, so they are hidden from the probes alone.
WITHOUT_PRIVATE_NAMES = """
import functools, sys, torch, torch._dynamo

def hiding(function, names, *start):
    if sys._getframe(1).f_globals["__name__"].endswith("torch_compat"):
        raise AttributeError(".".join(names))
    return reduce(function, names, *start)

reduce, functools.reduce = functools.reduce, hiding
import fastrec
functools.reduce = reduce

from torch.autograd import forward_ad
from fastrec.ops._core import torch_compat

assert len(torch_compat.MISSING) > 10 and not torch_compat.CAN_SKIP_DISPATCHER


def train():
    torch.manual_seed(0)
    model = fastrec.models.PNN([3, 5], 4, [8, 4], product="both", sparse=True)
    optimizer = fastrec.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.tensor([[2, 4], [2, 1]])).sum().backward()
        fastrec.optim.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return list(model.parameters())


with torch.profiler.profile() as profile:
    trained = train()
assert {"fastrec::ipnn", "fastrec::ipnn_backward"} <= {event.name for event in profile.events()}
with fastrec.use_backend("reference"):
    torch.testing.assert_close(trained, train())

f, fm = torch.ones(1, 3, 1), fastrec.ops.fm
assert torch.func.grad(lambda x: fm(x).sum())(f).tolist() == [[[2], [2], [2]]]
with forward_ad.dual_level():
    assert forward_ad.unpack_dual(fm(forward_ad.make_dual(f, f))).tangent.item() == 6
with torch.autocast("cpu", torch.bfloat16):
    assert fastrec.ops.pair_inner(f).dtype == torch.bfloat16
assert torch.compile(fm, fullgraph=True, backend="aot_eager")(f).item() == 3
assert torch.export.export(fastrec.nn.FM(), (f,)).module()(f).item() == 3
"""


def test_every_private_name_is_found_in_this_torch():
    assert torch_compat.MISSING == []


def test_without_any_private_name_the_public_ways_give_the_same_results():
    done = subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_no_other_module_uses_a_private_name_of_torch(pytestconfig):
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)\w+|\._(modules|buffers|indices|values)\b")
    found = [
        f"{path.name}: {match[0]}"
        for path in (pytestconfig.rootpath / "fastrec").rglob("*.py")
        for match in private.finditer(path.read_text(encoding="utf-8"))
        if path.name != "torch_compat.py"
    ]
    assert found == []
