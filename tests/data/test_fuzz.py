"""Damaged files of every text format. FASTREC_EXAMPLES raises the number of them."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastrec.data import DataError
from tests.data.datasets import encoded, loaded, save, shop, text_of

ROWS = shop(12)
FILES = {
    "csv": text_of(ROWS),
    "tsv": text_of(ROWS, delimiter="\t"),
    "json": "".join(json.dumps(row | {"tags": ["a", n]}) + "\n" for n, row in enumerate(ROWS)),
    "libfm": "".join(f"{n % 2} {n % 3}:1 {5 + n % 4}:0.5\n" for n in range(12)),
    "libffm": "".join(f"{n % 2} 0:{n % 3}:1 1:{5 + n % 4}:0.5\n" for n in range(12)),
    "criteo": "".join("\t".join([str(n % 2), *"1" * 13, *["a0"] * 26]) + "\n" for n in range(12)),
    "avazu": "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id\n"
    + "".join(f"{n},{n % 2},141021{n:02},1005,0,a,b,c,d\n" for n in range(12)),
}
INSERTIONS = [
    *(bytes([byte]) for byte in b'\0\t\n\r "#,-.:;[\\]{|}e09\xff'),
    *b'1e999 nan -inf null true label 2024-02-30 "" {"a":{}} [[1]] \\ud800 \xef\xbb\xbf'.split(),
    *(text.encode() for text in ("9" * 30, "٣", "²", "\u2028", "\x85", "\x1c")),
]
EDITS = st.lists(
    st.tuples(
        st.floats(0, 1), st.sampled_from([0, 0, 1, 3, 30, 9999]), st.sampled_from(INSERTIONS)
    ),
    min_size=1,
    max_size=4,
)


@pytest.mark.parametrize("form", FILES)
@settings(max_examples=int(os.environ.get("FASTREC_EXAMPLES", 25)), deadline=None, derandomize=True)
@given(edits=EDITS)
def test_a_damaged_file_gives_valid_rows_or_a_message(tmp_path_factory, form, edits):
    content = FILES[form].encode()
    for position, removed, added in edits:
        at = int(position * len(content))
        content = content[:at] + added + content[at + removed :]
    path = save(tmp_path_factory.getbasetemp() / "damaged", content)
    try:
        data = encoded(path, min_count=1)
    except DataError:
        return
    rows = loaded(data.train)
    assert all(x.isfinite().all() for x in (*rows.inputs, rows.targets))
    for ids, size in zip(rows.inputs[0].split(data.encoding.widths, 1), data.sizes, strict=True):
        assert -1 <= ids.min() <= ids.max() < size
