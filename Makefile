# `make demo` and `make test` set up everything that they need, in .venv and build.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)

BIN := $(VENV)/bin
C_FILES := $(wildcard csrc/*/*.[ch])
C_TESTS := $(wildcard tests/c/*.cpp)

.PHONY: demo test test-c test-python test-neon lint format peers bench clean

demo: $(VENV)/.package
	$(BIN)/vis4d-ops info
	$(BIN)/vis4d-ops bench --quick

test: test-c test-python

# $(call c-tests,FOLDER,OPTIONS)
define c-tests
$(BIN)/cmake -S . -B build/$(1) -DV4D_WARNINGS_AS_ERRORS=ON $(2)
$(BIN)/cmake --build build/$(1) --parallel $(JOBS)
$(BIN)/ctest --test-dir build/$(1) --parallel $(JOBS) --output-on-failure
endef

# As shipped, and then under ASan and UBSan with the 16-lane kernels made to run without AVX-512.
test-c: $(VENV)/.tools
	$(call c-tests,release,)
	$(call c-tests,sanitized,-DV4D_SANITIZE=ON -DV4D_EMULATE_AVX512=ON)

test-python: $(VENV)/.tools $(VENV)/.package
	$(BIN)/pytest

# Needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest.
test-neon: $(VENV)/.tools
	$(call c-tests,neon,--toolchain $(CURDIR)/tests/c/aarch64.cmake)

TIDY := xargs -P $(JOBS) -I {} $(BIN)/clang-tidy --quiet {} -- \
	-Icsrc -Icsrc/include -Wall -Wextra -Wpedantic -Wshadow
PYTHON_HEADERS = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# The kernels are linted with this machine's own vectors.
TIDY_ISA := -DV4D_ISA=lint -DV4D_VECTOR_BYTES=$(if \
	$(filter x86_64,$(shell uname -m)),32 -mavx2 -mfma -mf16c,16)

# Configuring with CMake fetches GoogleTest's headers where the system has none.
lint: $(VENV)/.tools $(VENV)/.package
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_FILES) $(C_TESTS) tests/c/*.h
	ls $(filter %.c,$(C_FILES)) | $(TIDY) -std=c11 $(TIDY_ISA) -isystem $(PYTHON_HEADERS)
	$(BIN)/cmake -S . -B build/release --log-level=ERROR
	ls $(C_TESTS) | $(TIDY) -std=c++17 -isystem build/release/_deps/googletest-src/googletest/include

format: $(VENV)/.tools
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES) $(C_TESTS) tests/c/*.h

# The published figures: every workload, beside peers that micromamba installs.
PEERS := $(patsubst benchmarks/peers/%.yml,build/peers/%/bin/python,$(wildcard benchmarks/peers/*.yml))

peers: $(PEERS)

build/peers/%/bin/python: benchmarks/peers/%.yml
	micromamba create --yes --quiet --prefix $(CURDIR)/build/peers/$* --file $<
	touch $@

bench: $(VENV)/.package $(PEERS)
	$(BIN)/vis4d-ops bench --threads 2 $(addprefix --peer-python ,$(PEERS)) $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml setup.py $(C_FILES) csrc/cpu/instruction_sets.json | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.package
	$(BIN)/python -m pip install --editable '.[test,lint]'
	touch $@

clean:
	rm -rf build dist *.egg-info vis4d_ops/*.so $(VENV)/.package
