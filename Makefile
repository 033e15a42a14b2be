# `make demo` and `make test` set up everything that they need, in .venv and build.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(VENV)/bin
WARNINGS := -Icsrc -Icsrc/include -Wall -Wextra -Wpedantic -Wshadow
C_FILES := $(shell find csrc -name '*.[ch]' -not -path '*/vis4d_ops_dlpack/*')
TORCH_FILES := $(wildcard csrc/bindings/torch/*.cpp)
CUDA_FILES := $(shell find csrc -name '*.cu*')
C_TESTS := $(wildcard tests/c/*.cpp tests/cuda/*.cpp tests/cuda/*/*.cpp)
FORMATTED := $(C_FILES) $(TORCH_FILES) $(CUDA_FILES) $(C_TESTS) \
	$(wildcard tests/fuzz/*.[ch] tests/c*/*.h tests/cuda/*/*.h examples/*/*.c examples/*/*.cpp)
SOURCES := pyproject.toml setup.py csrc/runtime/cuda/toolkit.py $(C_FILES) $(TORCH_FILES) $(CUDA_FILES) \
	$(shell find csrc -name '*.json')
TORCH = $(shell $(BIN)/python -c \
	'from importlib.util import find_spec; print(*find_spec("torch").submodule_search_locations)')

# Byte-compiling all of torch takes minutes, so modules are compiled only when they are imported.
PIP_INSTALL := $(BIN)/python -m pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE

HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# nvcc, if installed, builds for one GPU architecture, because all of them would take minutes.
TORCH_CUDA_ARCH_LIST ?= $(if $(HAS_GPU),native,9.0)
export TORCH_CUDA_ARCH_LIST := $(TORCH_CUDA_ARCH_LIST)

.PHONY: demo test libraries test-c test-shipped test-sanitized test-examples test-python test-emulated
.PHONY: test-gpu test-wheel test-oldest test-neon test-space test-release test-portable
.PHONY: test-projects test-mmcv test-spconv
.PHONY: test-races test-stress test-fuzz fuzz
.PHONY: web web-space test-web
.PHONY: lint lint-more conda-tools format space space-folder peers bench clean

demo: $(VENV)/.package
	$(BIN)/vis4d-ops info
	$(BIN)/vis4d-ops bench --quick

# The sanitized build runs in the background, so that no core idles while pip installs.
test: $(BIN)/cmake
	mkdir -p build
	$(MAKE) test-sanitized >build/sanitized.log 2>&1 & \
	$(MAKE) test-examples test-python; status=$$?; \
	wait $$! || status=1; cat build/sanitized.log; exit $$status

# $(call c-tests,FOLDER,OPTIONS)
define c-tests
$(BIN)/cmake -S . -B build/$(1) -DV4D_WARNINGS_AS_ERRORS=ON $(2)
$(BIN)/cmake --build build/$(1) --parallel $(JOBS)
$(BIN)/ctest --test-dir build/$(1) --parallel $(JOBS) --output-on-failure
endef

test-c: test-shipped test-sanitized

# The C tests, optimised, on every instruction set. `make test` covers that in the Python tests.
test-shipped: $(BIN)/cmake
	$(call c-tests,shipped,-DVIS4D_OPS_CUDA=0)

# Under ASan and UBSan, with the 16-lane kernels made to run without AVX-512.
test-sanitized: $(BIN)/cmake
	$(call c-tests,sanitized,-DV4D_EMULATE_CUDA=ON -DV4D_SANITIZE=ON -DV4D_EMULATE_AVX512=ON -DVIS4D_OPS_CUDA=0)

# Some targets build only one instruction set, because the kernels are slow to compile.
ISA ?= $(if $(filter x86_64,$(shell uname -m)),avx2,neon)
ONE_ISA = -DV4D_ONLY_ISA=$(ISA) -DVIS4D_OPS_CUDA=0

test-races: $(BIN)/cmake
	$(call c-tests,races,-DV4D_SANITIZE_THREADS=ON $(ONE_ISA))

FUZZ_SECONDS ?= 600

# $(call run-fuzzer,FOLDER,BUILD TYPE,ARGUMENTS). Needs Clang with its runtime libraries.
define run-fuzzer
CC=clang $(BIN)/cmake -S . -B build/$(1) -DV4D_FUZZ=ON -DCMAKE_BUILD_TYPE=$(2) $(ONE_ISA)
$(BIN)/cmake --build build/$(1) --parallel $(JOBS) --target vis4d_ops_fuzz
ASAN_OPTIONS=quarantine_size_mb=16 VIS4D_OPS_ISA=$(ISA) build/$(1)/tests/fuzz/vis4d_ops_fuzz \
	-max_len=256 -len_control=0 -use_cmp=0 -use_memmem=0 -timeout=120 -verbosity=0 -print_funcs=0 \
	-print_final_stats=1 -artifact_prefix=build/$(1)/ $(3)
endef

# Unoptimised, because an optimised build would take far longer than the fuzzing.
test-fuzz: $(BIN)/cmake
	$(call run-fuzzer,fuzz-debug,Debug,-seed=1 -runs=3000)

fuzz: $(BIN)/cmake
	mkdir -p build/corpus
	$(call run-fuzzer,fuzz,Release,-max_total_time=$(FUZZ_SECONDS) \
		-entropic_scale_per_exec_time=1 build/corpus)

# Builds CMake's libraries and the emulated CUDA kernels. nvcc's warnings and spills are errors.
libraries: $(VENV)/.build $(BIN)/cmake
	$(BIN)/cmake -S . -B build/release -DV4D_WARNINGS_AS_ERRORS=ON -DV4D_ONLY_ISA=$(ISA) \
		-DV4D_BUILD_TESTS=OFF -DV4D_EMULATE_CUDA=ON -DV4D_TORCH=ON -DCMAKE_PREFIX_PATH=$(TORCH)
	$(BIN)/cmake --build build/release --parallel $(JOBS)

# $(call example,FOLDER)
define example
$(BIN)/cmake -S examples/$(1) -B build/examples/$(1) '-DCMAKE_PREFIX_PATH=$(CURDIR)/build/installed;$(TORCH)'
$(BIN)/cmake --build build/examples/$(1)
$(BIN)/ctest --test-dir build/examples/$(1) --output-on-failure
endef

test-examples: libraries
	$(BIN)/cmake --install build/release --prefix build/installed
	$(call example,c)
	$(call example,libtorch)

NARROWEST_ISA = $(shell $(BIN)/python -c \
	'import vis4d_ops; print(vis4d_ops._native.info()["instruction_sets"].split()[0])')

# OpenMP threads that spin while they wait would take the cores from the other pytest workers.
PYTEST := OMP_WAIT_POLICY=passive EXACT_ANSWERS=$(abspath $(VENV))/exact_answers.sqlite \
	$(BIN)/pytest -n $(JOBS) --dist worksteal

# Tests the libtorch extension, then the torch-free module on the narrowest instruction set.
test-python: $(VENV)/.tools $(VENV)/.package
	VIS4D_OPS_LIBTORCH=1 $(PYTEST)
	VIS4D_OPS_LIBTORCH=0 VIS4D_OPS_ISA=$(NARROWEST_ISA) $(PYTEST) -m kernels

# The tests run one at a time, because each may take 10 GB.
test-stress: $(VENV)/.tools $(VENV)/.package
	$(BIN)/pytest -m stress

test-emulated: libraries $(VENV)/.package
	$(PYTEST) -m kernels --device=emulated

# With this machine's own Python, torch, pytest and nvcc, and no network. STEPS= picks some steps, and
# DEVICE=emulated rehearses them without a GPU, after `make libraries`.
DEVICE ?= cuda
RESULTS ?= build/gpu/results

test-gpu:
	$(PYTHON) tests/gpu_steps.py --device $(DEVICE) --results $(RESULTS) $(STEPS)

# test-wheel builds one wheel and tests it in each SOURCE-PYTHON-TORCH here. Needs micromamba.
TORCHES ?= conda-3.10-2.4 pypi-3.11-2.8 conda-3.12-2.10 pypi-3.13-newest

test-wheel: $(VENV)/.build
	rm -rf build/wheel
	VIS4D_OPS_LIBTORCH=1 $(BIN)/python -m pip wheel --no-build-isolation --no-deps -w build/wheel .
	tests/other_torches.sh build/wheel/*.whl $(TORCHES)

# The kernels are the same code on every torch, so this leaves their tests out.
test-oldest: $(VENV)/.package
	TESTS='not once and not kernels' tests/other_torches.sh . conda-3.10-2.4

test-projects: $(VENV)/.projects $(VENV)/.package
	PYTHONPATH=$(abspath $(VENV))/projects OMP_WAIT_POLICY=passive \
		$(BIN)/vis4d-ops run -m pytest tests/projects

# Compares the stand-in with conda-forge's compiled mmcv. Needs micromamba.
test-mmcv: build/peers/mmcv/bin/python $(VENV)/.package
	micromamba install --yes --quiet --prefix $(CURDIR)/build/peers/mmcv --channel conda-forge pytest torchvision
	PYTHONPATH=$(CURDIR) $< -m pytest tests/python/test_mmcv.py

# Compares the sparse layers with spconv's on real scans. Needs micromamba.
test-spconv: build/peers/points/bin/python $(VENV)/.package
	$< -m pip install --quiet pytest
	PYTHONPATH=$(CURDIR) $< -m pytest tests/python/test_spconv.py

# Needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest.
test-neon: $(BIN)/cmake
	$(call c-tests,neon,--toolchain $(CURDIR)/tests/c/aarch64.cmake -DVIS4D_OPS_CUDA=0)

test-space: $(VENV)/.tools $(VENV)/.space
	command -v chromium || $(BIN)/playwright install chromium
	$(BIN)/pytest tests/space

test-web: $(VENV)/.tools $(VENV)/.package web-space
	command -v chromium || $(BIN)/playwright install chromium
	$(BIN)/pytest tests/web

# Needs GCC and Clang, and downloads another torch.
test-release: $(VENV)/.tools $(VENV)/.package
	$(PIP_INSTALL) --group release
	PATH=$(abspath $(BIN)):$$PATH $(BIN)/pytest tests/release

PORTABLE := $(filter-out csrc/bindings/python/% csrc/bindings/wasm/%,$(filter %.c,$(C_FILES)))

# $(call cross-compile,TARGET,FLAGS)
define cross-compile
ls $(PORTABLE) | xargs -P $(JOBS) -I {} $(BIN)/python -m ziglang cc \
	-target $(1) -std=c11 -O1 $(WARNINGS) -Werror $(2) -c {} -o build/portable/{}.o
endef

test-portable: $(VENV)/.zig
	mkdir -p $(addprefix build/portable/,$(sort $(dir $(PORTABLE))))
	$(call cross-compile,aarch64-macos,-DV4D_ISA=neon -DV4D_VECTOR_BYTES=16)
	$(call cross-compile,x86_64-windows-gnu,-DV4D_ISA=avx2 -DV4D_VECTOR_BYTES=32 -mavx2 -mfma -mf16c)

TIDY = xargs -P $(JOBS) -I {} $(BIN)/clang-tidy --quiet $(1) {} -- $(WARNINGS)
# At full depth the analyser spends minutes on paths through GoogleTest's and torch's headers.
SHALLOW := -Xclang -analyzer-config -Xclang mode=shallow
PYTHON_HEADERS = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# The kernels are linted for one instruction set of this machine's architecture.
TIDY_ISA := $(if $(filter x86_64,$(shell uname -m)),-DV4D_ISA=avx2 -DV4D_VECTOR_BYTES=32 -mavx2 \
	-mfma -mf16c,-DV4D_ISA=neon -DV4D_VECTOR_BYTES=16)

# Configuring with CMake fetches GoogleTest's headers where the system has none.
lint: $(VENV)/.tools $(VENV)/.space
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED)
	ls $(filter-out examples/onnxruntime/% %/wasm/heap.c,$(filter %.c,$(FORMATTED))) | \
		$(TIDY) -std=c11 $(TIDY_ISA) -isystem $(PYTHON_HEADERS)
	ls csrc/bindings/wasm/heap.c | $(TIDY) -std=c11 --target=wasm32 -ffreestanding
	ls examples/*/*.cpp $(TORCH_FILES) | $(TIDY) $(SHALLOW) -std=c++20 -isystem $(TORCH)/include
	$(BIN)/cmake -S . -B build/lint -DVIS4D_OPS_CUDA=0 --log-level=ERROR
	ls $(C_TESTS) | $(TIDY) $(SHALLOW) -std=c++17 -Itests/c -Itests/cuda/emulation -DV4D_TEST_DATA='""' \
		-DV4D_WRAPPED_MALLOC -isystem build/lint/_deps/googletest-src/googletest/include
	ls $(filter %.cu,$(CUDA_FILES)) | $(call TIDY,--config-file=csrc/runtime/cuda/clang-tidy.yml) \
		$(SHALLOW) -xc++ -std=c++17 -Itests/cuda/emulation -D__CUDA_ARCH__=900 \
		-Wno-pedantic -Wno-missing-field-initializers -Wno-missing-braces -Wno-unused-function \
		-Wno-bitwise-instead-of-logical

# Not on PyPI: some linters, and ONNX Runtime's headers, without which `make test` skips some tests.
conda-tools: build/conda/bin/biome

build/conda/bin/biome:
	micromamba create --yes --quiet --prefix $(CURDIR)/build/conda --channel conda-forge \
		actionlint shellcheck onnxruntime-cpp biome=2.4 typescript=5.9

WITH_CONDA := CONDA_PREFIX=$(CURDIR)/build/conda PATH=$(CURDIR)/build/conda/bin:$$PATH

lint-more: conda-tools $(VENV)/.tools
	$(WITH_CONDA) actionlint .github/workflows/*.yml
	cd web && $(WITH_CONDA) biome ci --error-on-warnings .
	$(WITH_CONDA) tsc --noEmit --strict --target esnext --module nodenext tests/web/uses_types.mts
	ls examples/onnxruntime/*.c | $(TIDY) -std=c11 -isystem build/conda/include/onnxruntime/core/session

format: $(VENV)/.tools
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(FORMATTED)

space: $(VENV)/.space
	$(BIN)/python space/app.py

space-folder: $(VENV)/.package
	rm -rf build/space
	$(BIN)/vis4d-ops vendor build/space
	find space -maxdepth 1 -type f -exec cp {} build/space \;

web: build/web/vis4d_ops.mjs

build/web/vis4d_ops.mjs: web/build.py $(wildcard web/module/*) $(C_FILES) $(VENV)/.zig
	$(BIN)/python web/build.py build/web

web-space: web
	rm -rf build/web-space
	cp -R web/space build/web-space
	cp build/web/vis4d_ops.mjs build/web/vis4d_ops.wasm build/web-space

# The published figures: every workload, beside peers that micromamba installs.
PEERS := $(patsubst benchmarks/peers/%.yml,build/peers/%/bin/python,$(wildcard benchmarks/peers/*.yml))

peers: $(PEERS)

build/peers/%/bin/python: benchmarks/peers/%.yml
	micromamba create --yes --quiet --prefix $(CURDIR)/build/peers/$* --file $<
	touch $@

bench: $(VENV)/.package $(VENV)/.tools $(PEERS)
	$(BIN)/vis4d-ops bench --threads 2 $(addprefix --peer-python ,$(PEERS)) $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.pip: | $(BIN)/python
	$(PIP_INSTALL) 'pip>=25.1'
	touch $@

$(BIN)/cmake: | $(VENV)/.pip
	$(PIP_INSTALL) --group cmake

$(VENV)/.zig: | $(VENV)/.pip
	$(PIP_INSTALL) --group zig
	touch $@

$(VENV)/.build: | $(VENV)/.pip
	$(PIP_INSTALL) --group build
	touch $@

# Without isolation, so that the build sees torch and makes the libtorch extension. The CUDA kernels
# would double the build's time, so they are left out where there is no GPU to run them.
$(VENV)/.package: $(SOURCES) $(VENV)/.build
	VIS4D_OPS_CUDA=$${VIS4D_OPS_CUDA-$(if $(HAS_GPU),,0)} $(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

$(VENV)/.tools: pyproject.toml $(VENV)/.build
	$(PIP_INSTALL) --group test --group lint
	$(PIP_INSTALL) --no-deps --group test-bare
	touch $@

$(VENV)/.projects: $(VENV)/.tools
	$(PIP_INSTALL) --group projects-imports
	$(PIP_INSTALL) --no-deps --upgrade --target $(VENV)/projects --group projects
	touch $@

# Installs the app's requirements as a Hugging Face Space does.
$(VENV)/.space: space/README.md space/requirements.txt $(VENV)/.package
	$(PIP_INSTALL) gradio==$$(sed -n 's/^sdk_version: //p' space/README.md) spaces \
		-r space/requirements.txt
	touch $@

clean:
	rm -rf build dist *.egg-info vis4d_ops/*.so $(VENV)/.package
