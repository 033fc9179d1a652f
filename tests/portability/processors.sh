#!/usr/bin/env bash
# Tests the kernels on emulated processors: aarch64, and x86-64 without AVX. It needs Debian 12 with
# the packages qemu-user and g++-aarch64-linux-gnu.
source "$(dirname "$0")/common.sh"
cd "$root"

# The first run unpacks Python, torch and pytest for aarch64 into this folder.
arm=$work/aarch64
if [[ ! -d $arm/site ]]; then
  mkdir -p "$arm"/{lists/partial,debs}
  apt=(-qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists="$arm/lists"
    -oDir::Cache="$arm" -oDir::State::status=/dev/null)
  apt-get "${apt[@]}" update
  (cd "$arm/debs" && apt-get "${apt[@]}" download python3.11-minimal libpython3.11-{minimal,stdlib,dev} \
    libc6 libgcc-s1 libstdc++6 zlib1g libexpat1 libffi8 libssl3 libbz2-1.0 liblzma5 libuuid1 libsqlite3-0)
  for package in "$arm"/debs/*.deb; do dpkg -x "$package" "$arm/root"; done
  "$bin/pip" install -q --target "$arm/site" --only-binary=:all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --no-deps 'torch==2.10.*'
  "$bin/pip" install -q --target "$arm/site" --only-binary=:all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    numpy sympy filelock fsspec jinja2 networkx typing-extensions pytest hypothesis
fi

# The extension takes nothing from Python but headers, so the host's CMake can build it.
"$bin/cmake" -S . -B "$arm/build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DFASTREC_WERROR=ON \
  -DCMAKE_MAKE_PROGRAM="$bin/ninja" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $arm/root/usr/include" \
  -DPython_INCLUDE_DIR="$arm/root/usr/include/python3.11" -DPYBIND11_USE_CROSSCOMPILING=ON \
  -DPYTHON_MODULE_EXTENSION=.so -DPYTHON_MODULE_DEBUG_POSTFIX= -DPYTHON_IS_DEBUG=OFF \
  -Dpybind11_DIR="$("$bin/pybind11-config" --cmakedir)"
"$bin/cmake" --build "$arm/build"
FASTREC_TEST_EXTENSION=$(echo "$arm"/build/_C*.so) PYTHONPATH=$arm/site \
  qemu-aarch64 -cpu neoverse-n1 -L "$arm/root" "$arm/root/usr/bin/python3.11" \
  -m pytest "${quick[@]}" -k "baseline and $small"

without_avx=(qemu-x86_64 -cpu Nehalem "$bin/python")
"${without_avx[@]}" -c "import fastrec; assert fastrec.backends() == ['baseline', 'reference']"
"${without_avx[@]}" -m pytest "${quick[@]}" -k "baseline and $small"
