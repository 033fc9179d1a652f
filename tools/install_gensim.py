"""Installs gensim into the Python that runs this script: `python tools/install_gensim.py`.

gensim 4.4.0 has no wheel for Python 3.14 or later, and pip cannot build it there, because its
source archive includes C files from an old Cython. Its build regenerates those files when they are
missing, so this script deletes them first. It needs a C++ compiler.

The archive lacks the Cython source of one module, `fastss`, so this build has no Levenshtein
search. fastrec uses only word2vec.
"""

import importlib.util
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

RELEASE = "4.4.0"
# word2vec spends its time in BLAS, so more optimisation would only lengthen the build.
COMPILER_FLAGS = "-O1 -g0 -w"
# `import gensim` needs these two names, so they stay, and raise an error when called.
FASTSS_STAND_IN = """
def editdist(*args, **kwargs):
    raise NotImplementedError("this build of gensim has no Levenshtein search")

FastSS = editdist
"""


def pip(*arguments: str | Path, env: dict[str, str] | None = None) -> None:
    """Runs pip, and exits with its status if it fails."""
    if status := subprocess.call([sys.executable, "-m", "pip", "-q", *arguments], env=env):
        sys.exit(status)


def build_and_install(work: Path) -> None:
    """Builds gensim in the folder `work`, which also takes the tools that only the build needs."""
    pip("install", "numpy", "scipy", "smart-open")
    pip("install", "--target", work / "tools", "--no-warn-conflicts", "Cython", "setuptools")
    (work / "build.cfg").write_text(f"[build_ext]\nparallel = {os.cpu_count() or 1}\n")
    env = os.environ | {
        "PYTHONPATH": str(work / "tools"),
        "DIST_EXTRA_CONFIG": str(work / "build.cfg"),
        "CFLAGS": COMPILER_FLAGS,
        "CXXFLAGS": COMPILER_FLAGS,
    }
    alone = ["--no-deps", "--no-build-isolation"]
    pip("download", *alone, "--no-binary=gensim", "--dest", work, f"gensim=={RELEASE}", env=env)
    with tarfile.open(work / f"gensim-{RELEASE}.tar.gz") as archive:
        archive.extractall(work, filter="data")
    source = work / f"gensim-{RELEASE}"
    for generated in [*source.rglob("*.c"), *source.rglob("*.cpp")]:
        generated.unlink()
    (source / "gensim/similarities/fastss.pyx").write_text(FASTSS_STAND_IN)
    pip("install", *alone, source, env=env)


def main() -> None:
    if importlib.util.find_spec("gensim"):
        print("gensim is already installed")
        return
    print(f"Building gensim {RELEASE}, which takes a minute or two", flush=True)
    with tempfile.TemporaryDirectory() as work:
        build_and_install(Path(work))


if __name__ == "__main__":
    main()
