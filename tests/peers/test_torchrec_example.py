import re

from tests.train.test_team import torchrun


def test_the_example_shards_its_tables_and_learns(pytestconfig):
    shown = torchrun(pytestconfig.rootpath / "examples" / "torchrec_sharded.py").stdout
    first, second = (set(own.split(", ")) for own in re.findall(r"holds (field.*)", shown))
    assert len(first | second) == len(first) + len(second) == 8
    assert float(shown.split()[-1]) < 0.5  # logistic regression gives 0.59
