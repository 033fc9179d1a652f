PYTHON ?= python3
export FASTREC_DATA ?= $(abspath ../shared/data)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BIN := .venv/bin
CXX_FILES := $(wildcard csrc/*.h csrc/*.cpp csrc/kernels/*.cpp)
INSTALLED := .venv/.installed

.PHONY: run test test-slow test-peers test-avx512 lint format bench bench-report bench-peers gpu-check

run: $(INSTALLED)  ## Train a PNN on a synthetic click log, then time the kernels
	$(BIN)/fastrec train pnn
	$(BIN)/fastrec bench

test: $(INSTALLED)
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2

test-slow: $(INSTALLED)  ## Over 2^31 elements, and quality on real data over several seeds
	$(BIN)/pytest -q -m slow

test-peers: $(INSTALLED) .venv/.peers  ## Against the libraries that `accelerate` knows, and ONNX
	$(BIN)/pytest -q tests/peers/test_*.py

test-avx512: $(INSTALLED)  ## The AVX-512 tile shapes, on a processor that has only AVX2
	$(BIN)/cmake -S . -B build/emulated -G Ninja -DCMAKE_BUILD_TYPE=Release -DFASTREC_EMULATE_AVX512=ON \
		-DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python -Dpybind11_DIR="$$($(BIN)/pybind11-config --cmakedir)"
	$(BIN)/cmake --build build/emulated -j 2
	FASTREC_TEST_EXTENSION=$$(echo build/emulated/_C*.so) $(BIN)/pytest -q -k avx512 tests/ops

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@# A weak symbol in a kernel would let the linker mix up the instruction sets.
	symbols=$$(nm -C build/dev/CMakeFiles/avx*.dir/csrc/kernels/*.o) && ! echo "$$symbols" | grep ' W '

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only -q
	$(BIN)/ruff format -q
	$(BIN)/clang-format -i $(CXX_FILES)

bench: $(INSTALLED)  ## pytest-benchmark cases; choose some with K="fm_dense"
	$(BIN)/pytest -q bench -k "$(K)" --benchmark-columns=median,iqr,rounds --benchmark-sort=mean

bench-report: $(INSTALLED)  ## Rewrite this machine's tables in docs/results
	$(BIN)/python -m bench.report
	$(BIN)/python -m bench.deepconn

bench-peers: $(INSTALLED) .venv/.peers
	$(BIN)/python -m bench.peers > build/accelerate.md
	mv build/accelerate.md docs/results/accelerate.md

# With a GPU this installs nothing: it needs only torch, Triton and pytest-xdist in $(PYTHON).
gpu-check:
	@if $(PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; \
	then $(MAKE) gpu-check-card; else $(MAKE) gpu-check-no-card; fi

.PHONY: gpu-check-card gpu-check-no-card
gpu-check-card:
	OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=1 $(PYTHON) -m pytest -q -n auto --maxprocesses 16 \
		--dist worksteal -k cuda tests/ops tests/optim
	PYTHONPATH=. $(PYTHON) bench/report.py --device cuda --seconds 0 --out $(or $(RESULTS),docs/results)

gpu-check-no-card: $(INSTALLED) .venv/triton-oldest .venv/triton-newest
	$(BIN)/pytest -q -n 2 -k triton tests/ops tests/optim
	for release in oldest newest; do printf '%s\n' 80 90 | PYTHONPATH=.venv/triton-$$release \
		xargs -P 2 -n 1 $(BIN)/python -m tests.gpu.compile_kernels || exit 1; done

.venv/triton-%: .venv/.requirements
	$(BIN)/pip install -q --no-deps --upgrade --target $@ $(if $(filter oldest,$*),'triton==3.6.*',triton)
	touch $@

.venv/.requirements: requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r $<
	touch $@

.venv/.peers: .venv/.requirements tests/peers/requirements.txt tests/peers/libraries.txt
	$(BIN)/pip install -q --no-warn-conflicts -r tests/peers/requirements.txt
	$(BIN)/pip install -q --no-deps -r tests/peers/libraries.txt
	touch $@

$(INSTALLED): .venv/.requirements pyproject.toml CMakeLists.txt $(CXX_FILES)
	$(BIN)/pip install -q --no-build-isolation -e ".[train]" --config-settings build-dir=build/dev \
		--config-settings cmake.define.FASTREC_WERROR=$(if $(CI),ON,OFF)
	touch $@
