import re

from tests.peers.layers import needs_torchrec  # also turns DeepCTR-Torch's version check off
from tests.test_examples import last_number, run_example
from tests.train.test_distributed import torchrun


def test_the_deepctr_model_is_accelerated_and_learns(pytestconfig, capsys):
    lines = run_example("accelerate_deepctr.py", pytestconfig, capsys)
    assert any("InnerProductLayer" in line for line in lines)
    assert last_number(lines[-1]) < 0.5


@needs_torchrec
def test_the_torchrec_model_shards_its_tables_and_learns(pytestconfig):
    shown = torchrun(pytestconfig.rootpath / "examples" / "torchrec_sharded.py").stdout
    first, second = (set(own.split(", ")) for own in re.findall(r"holds (field.*)", shown))
    assert len(first | second) == len(first) + len(second) == 8
    assert float(shown.split()[-1]) < 0.5  # logistic regression gives 0.59
