"""The Python programs in each release's manual still run."""

from pathlib import Path

import pytest

from tests import manual

PROGRAMS = sorted(Path(__file__).parent.glob("version*/programs/*.txt"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_released_program_runs_unchanged(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(path.name, path.read_text(encoding="utf-8"))
