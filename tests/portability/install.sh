#!/usr/bin/env bash
# Installs an sdist, a wheel made from it and a git URL, each with the oldest supported torch, and the
# same wheel with the newest torch. It downloads several gigabytes.
source "$(dirname "$0")/common.sh"
cd "$work"

# Checks the installation in the virtual environment $1.
smoke_test() {
  "$1/bin/fastrec" info | tee info.txt
  grep -q "C++ kernels" info.txt
  "$1/bin/python" -W error:fastrec "$root/examples/plain_loop.py"
  "$1/bin/fastrec" train pnn --epochs 1
}

rm -rf dist
"$bin/python" -m build --outdir dist "$root"  # the wheel is built from the sdist
"$bin/python" -m zipfile -l dist/*.whl | grep fastrec/py.typed
for torch in 'torch==2.10.*' torch; do
  venv=$work/venv-$([[ $torch == torch ]] && echo newest || echo oldest)
  [[ -d $venv ]] || "$bin/python" -m venv "$venv"
  "$venv/bin/pip" install -q --upgrade "$torch" pytest hypothesis
  "$venv/bin/pip" uninstall -q -y fastrec
  "$venv/bin/pip" install -q "$(echo dist/*.whl)[train]"
  smoke_test "$venv"
  rm -rf suite && mkdir suite && cp -r "$root"/{tests,conftest.py} suite  # away from the source
  (cd suite && "$venv/bin/python" -m pytest -q -k "not (triton or baseline or reference or slow)" \
    -m "not slow" tests/{ops,nn,optim,integrations})
done
for source in dist/*.tar.gz "git+file://$root"; do
  "$work/venv-oldest/bin/pip" install -q --force-reinstall --no-deps --no-cache-dir "$source"
  smoke_test "$work/venv-oldest"
done
