"""Importing the package, with and without its optional parts."""

import os
import subprocess
import sys

import pytest

import fastrec
from tests import manual


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_import_loads_neither_triton_nor_an_extra():
    done = python(
        "import sys, torch; before = set(sys.modules); import fastrec\n"
        "fastrec.ops.fm(torch.ones(1, 2, 1, requires_grad=True)).sum().backward()\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = set(done.stdout.split())
    assert "fastrec" in loaded
    assert not loaded & {"triton", "pyarrow", "typer", "rich", "safetensors", "scipy", "gensim"}


def test_training_and_scoring_do_not_import_the_compiler(tmp_path):
    """It takes as long to import as torch itself."""
    done = python(
        f"import sys; from fastrec.cli import app; folder = {str(tmp_path)!r}\n"
        "app(['train', 'pnn', '--epochs', '1', '--out', folder], standalone_mode=False)\n"
        "import fastrec.train; fastrec.train.load(folder)\n"
        "print('torch._dynamo' in sys.modules)"
    )
    assert done.stdout.split()[-1] == "False", done.stderr


def test_without_the_extension_formulas_serve_after_one_warning():
    done = python(
        "import sys, torch, warnings; sys.modules['fastrec._C'] = None; import fastrec\n"
        "warnings.simplefilter('always')\n"
        "for _ in range(2): print(fastrec.ops.fm(torch.ones(1, 3, 2)).item())"
    )
    assert done.stdout.split() == ["6.0", "6.0"]
    assert done.stderr.count("extension did not load") == 1


def test_without_the_extra_the_command_says_what_to_install():
    done = python("import sys; sys.modules['typer'] = None; import fastrec.__main__ as m; m.main()")
    assert 'pip install ".[train]"' in done.stderr
    assert "Traceback" not in done.stderr


def test_the_back_end_can_be_chosen_from_outside():
    done = python("import fastrec; print(fastrec.backend.current.cpu)", FASTREC_BACKEND="baseline")
    assert done.stdout == "baseline\n"
    with pytest.raises(ValueError, match="no back end 'sse9'"), fastrec.use_backend("sse9"):
        pass


def test_python_in_the_manual_runs(pytestconfig):
    programs = manual.programs(pytestconfig.rootpath)
    assert "README" in programs
    for name, program in programs.items():
        manual.run(name, program)
