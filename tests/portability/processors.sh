#!/usr/bin/env bash
# Tests the kernels on emulated processors: aarch64, and x86-64 without AVX. It needs micromamba,
# and Debian's packages qemu-user and g++-aarch64-linux-gnu.
source "$(dirname "$0")/common.sh"
cd "$root"

# The first run unpacks Python, torch and pytest for aarch64 into this folder. Python comes from
# conda-forge, because a Debian release has only one version of it.
version=$(cat .python-version)
arm=$work/aarch64-$version
if [[ ! -d $arm/site ]]; then
  micromamba create -q -y -p "$arm/root" --platform linux-aarch64 -c conda-forge --no-pyc \
    "python=$version" libstdcxx
  install=("$bin/pip" install -q --target "$arm/site" --only-binary=:all: --python-version "$version"
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64)
  "${install[@]}" --no-deps 'torch==2.10.*'
  "${install[@]}" numpy sympy filelock fsspec jinja2 networkx typing-extensions pytest hypothesis
fi

# The extension takes nothing from Python but headers, so the host's CMake can build it.
"$bin/cmake" -S . -B "$arm/build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DFASTREC_WERROR=ON \
  -DCMAKE_MAKE_PROGRAM="$bin/ninja" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DPython_INCLUDE_DIR="$arm/root/include/python$version" -DPYBIND11_USE_CROSSCOMPILING=ON \
  -DPYTHON_MODULE_EXTENSION=.so -DPYTHON_MODULE_DEBUG_POSTFIX= -DPYTHON_IS_DEBUG=OFF \
  -Dpybind11_DIR="$("$bin/pybind11-config" --cmakedir)"
"$bin/cmake" --build "$arm/build"
FASTREC_TEST_EXTENSION=$(echo "$arm"/build/_C*.so) PYTHONPATH=$arm/site \
  qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$arm/root/bin/python$version" \
  -m pytest "${quick[@]}" -k "baseline and $small"

without_avx=(qemu-x86_64 -cpu Nehalem "$bin/python")
"${without_avx[@]}" -c "import fastrec; assert fastrec.backends() == ['baseline', 'reference']"
"${without_avx[@]}" -m pytest "${quick[@]}" -k "baseline and $small"
