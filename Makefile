PYTHON ?= python3
CLANG ?= clang++
EXAMPLES ?= 30
RESULTS ?= docs/results
export FASTREC_DATA ?= $(abspath ../shared/data)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

BIN := .venv/bin
CXX_FILES := $(shell find csrc tests/csrc -name '*.h' -o -name '*.cpp')
KERNELS := $(filter csrc/kernels/%.cpp,$(CXX_FILES))
AVX_OBJECTS := $(foreach isa,avx2 avx512,$(KERNELS:%=build/dev/CMakeFiles/$(isa).dir/%.o))
INSTALLED := .venv/.installed
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist worksteal
# The latest FBGEMM, which TorchRec imports, loads only with this torch. It also still has TorchScript.
OLDER_TORCH := .venv/torch-2.14
WITH_OLDER_TORCH := PYTHONPATH=$(CURDIR)/$(OLDER_TORCH)
OFFLINE_BUILDS := $(BIN)/python -m tests.gpu.offline
CUBINS := build/cubins

# Another build of the extension, in build/$(1), and the kernels' tests on it.
build = $(BIN)/cmake -S . -B build/$(1) -G Ninja -DPython_EXECUTABLE=$(CURDIR)/$(BIN)/python \
	-Dpybind11_DIR="$$($(BIN)/pybind11-config --cmakedir)" $(2) && $(BIN)/cmake --build build/$(1) -j 2
test_build = FASTREC_TEST_EXTENSION=$$(echo build/$(1)/_C*.so) $(PYTEST) \
	-k "(avx or baseline) and not (compil $(2))" tests/ops tests/optim tests/models/test_train_step.py

.PHONY: run test test-interpreted test-slow test-peers test-sanitized test-clang test-portability lint format
.PHONY: test-gpu-support bench bench-report bench-steps bench-quality bench-peers results sweep gpu-check

run: $(INSTALLED)  ## Train a PNN on a synthetic click log, then time the kernels
	$(BIN)/fastrec train pnn
	$(BIN)/fastrec bench

test: $(INSTALLED)
	$(PYTEST)

test-interpreted: $(INSTALLED)  ## The Triton kernels' whole contract, in Triton's interpreter
	$(PYTEST) -m 'interpreted and not slow'

test-gpu-support: $(INSTALLED)  ## What needs no card: quick builds for each, their choice, and gpu-check itself
	$(PYTEST) -m 'not slow' tests/gpu/test_*.py

test-slow: $(INSTALLED)  ## Over 2^31 elements, and quality on real data over several seeds
	$(BIN)/pytest -q -m slow

test-peers: $(INSTALLED) .venv/.peers  ## Against the libraries that `accelerate` knows, and ONNX
	$(BIN)/pytest -q tests/peers/test_*.py
	$(WITH_OLDER_TORCH) $(BIN)/pytest -q -k "torchrec or torchscript" tests/peers/test_*.py \
		tests/models tests/integrations

# A processor without AVX-512 gets those tile shapes built from AVX2 instructions.
test-sanitized: $(INSTALLED)  ## The C++ under AddressSanitizer and UBSan
	$(call build,sanitized,-DFASTREC_SANITIZE=ON \
		-DFASTREC_EMULATE_AVX512=$(shell grep -qw avx512vl /proc/cpuinfo && echo OFF || echo ON))
	tests/csrc/check_red_zones.sh build/sanitized/overrun
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 FASTREC_EXAMPLES=$(EXAMPLES) \
		$(call test_build,sanitized,or large or long_batch) --capture=sys

test-clang: $(INSTALLED)
	$(call build,clang,-DCMAKE_CXX_COMPILER=$(CLANG) -DCMAKE_BUILD_TYPE=Release -DFASTREC_WERROR=ON)
	$(call test_build,clang)

test-portability: $(INSTALLED)  ## Installs and other processors; see the scripts for what they need
	tests/portability/processors.sh
	tests/portability/install.sh

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@# A weak symbol in a kernel would let the linker mix up the instruction sets.
	symbols=$$(nm -C $(AVX_OBJECTS)) && ! echo "$$symbols" | grep ' W '

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only -q
	$(BIN)/ruff format -q
	$(BIN)/clang-format -i $(CXX_FILES)

bench: $(INSTALLED)  ## pytest-benchmark cases; K="fm_dense" chooses some, and ARGS goes to pytest
	$(BIN)/pytest -q bench -k "$(K)" --benchmark-columns=median,iqr,rounds --benchmark-sort=mean $(ARGS)

results: $(INSTALLED)  ## Draw the pages and the chart in docs/results from the JSON there
	$(BIN)/python -m bench.results --chart intel-r-xeon-r-processor-2-00ghz-family-6-model-85-avx512

bench-report: $(INSTALLED)  ## Time the operations for this machine's page, then a DeepCoNN epoch
	$(BIN)/python -m bench.operations.speedups --out docs/results
	$(MAKE) results
	$(BIN)/python -m bench.training.deepconn_epoch

bench-steps: $(INSTALLED) .venv/.peers .venv/.xlearn  ## Whole steps and epochs, against all rivals
	for flags in "" --batch-norm --bfloat16 "--bfloat16 --batch-norm" --avx2; \
	do $(BIN)/python -m bench.training.steps $$flags --out docs/results || exit; done
	for script in training.pnn_libraries \
		embeddings.table_growth embeddings.all_rows training.xlearn_epochs; \
	do $(BIN)/python -m bench.$$script --out docs/results || exit; done
	$(WITH_OLDER_TORCH) $(BIN)/python -m bench.embeddings.fbgemm_update --out docs/results
	$(MAKE) results

bench-quality: $(INSTALLED) .venv/.peers  ## The defaults on SETS, which are folders of train.csv, valid.csv and test.csv
	$(BIN)/pip install -q lightgbm==4.7.0
	for script in quality time_to_auc; \
	do $(BIN)/python -m bench.training.$$script $(SETS) --out docs/results || exit; done
	$(MAKE) results

bench-peers: $(INSTALLED) .venv/.peers  ## Other libraries, before and after `accelerate`
	$(WITH_OLDER_TORCH) $(BIN)/python -m bench.integrations.accelerate --out docs/results
	$(MAKE) results

sweep: $(INSTALLED)  ## Fresh random shapes of everything; ARGS=--help lists the options
	$(BIN)/python -m bench.sweep $(ARGS)

# With a GPU this installs nothing, and uses the packages of $(PYTHON). STAGES="kernels training"
# chooses some stages, and ARGS=--help lists them all.
gpu-check:
	@if $(PYTHON) -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; \
	then $(MAKE) gpu-check-card; else $(MAKE) gpu-check-no-card; fi

.PHONY: gpu-check-card gpu-check-no-card gpu-builds
gpu-check-card:
	$(PYTHON) -m tests.gpu.check $(STAGES) --out $(RESULTS) $(ARGS)

gpu-check-no-card: $(INSTALLED)
	$(PYTEST) -m '' -k triton tests/ops tests/optim
	$(MAKE) gpu-builds

# Builds the kernels for real cards with the oldest Triton and the installed one; ARGS=--help lists
# the options. HAZARD_CHECK names a Python script that is then given the cubins for sm_90.
gpu-builds: $(INSTALLED) .venv/triton-oldest
	rm -rf $(CUBINS)/oldest $(CUBINS)/installed
	status=0; \
	PYTHONPATH=.venv/triton-oldest $(OFFLINE_BUILDS) --cubins $(CUBINS)/oldest $(ARGS) || status=1; \
	$(OFFLINE_BUILDS) --cubins $(CUBINS)/installed $(ARGS) || status=1; \
	$(if $(HAZARD_CHECK),find $(CUBINS) -name '*.cubin' \
		| xargs -r -P 2 -n 50 $(BIN)/python $(HAZARD_CHECK) || status=1;) \
	exit $$status

.venv/triton-oldest: .venv/.requirements
	$(BIN)/pip install -q --no-deps --upgrade --target $@ 'triton==3.6.*'
	touch $@

.venv/.requirements: requirements-dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r $<
	touch $@

# It shares .venv's other packages. Of the CUDA libraries that it loads, only cuRAND is not among them.
$(OLDER_TORCH): .venv/.requirements
	$(BIN)/pip install -q --no-deps --upgrade --target $@ torch==2.14.1 nvidia-curand==10.4.5.76
	touch $@

.venv/.peers: .venv/.requirements $(OLDER_TORCH) tests/peers/requirements.txt tests/peers/libraries.txt
	$(BIN)/pip install -q --no-warn-conflicts -r tests/peers/requirements.txt
	$(BIN)/pip install -q --no-deps -r tests/peers/libraries.txt
	touch $@

.venv/.xlearn: .venv/.requirements
	CMAKE_POLICY_VERSION_MINIMUM=3.5 $(BIN)/pip install -q --no-deps --no-build-isolation xlearn==0.40a1
	touch $@

$(INSTALLED): .venv/.requirements pyproject.toml CMakeLists.txt $(CXX_FILES)
	$(BIN)/pip install -q --no-build-isolation -e ".[train]" --config-settings build-dir=build/dev \
		--config-settings cmake.define.FASTREC_WERROR=$(if $(CI),ON,OFF)
	$(BIN)/python tools/install_gensim.py
	touch $@
