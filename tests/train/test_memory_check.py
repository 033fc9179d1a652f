import pytest

from fastrec.train import SettingError, train
from tests.train.runs import small


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("pnn", {"product": "outer", "dim": 4096, "hidden": [65536]}, "GB to train, but cpu has"),
        ("deepconn", {"filters": 65536, "window": 65536, "dim": 64}, "lower filters="),
        ("fm", {"dim": 10**6}, "dim is 1000000; expected a whole number from 1 to 4096"),
        ("deepfm", {"hidden": [10**12]}, "expected widths from 1 to 65536"),
        ("deepfm", {"hidden": 0.5}, "hidden is 0.5; expected widths"),
    ],
)
def test_a_model_too_large_is_refused_before_it_is_made(model, options, message):
    with pytest.raises(SettingError, match=message):
        train(model, **small(model) | options)
