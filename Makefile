VENV ?= .venv
PYTHON3 ?= python3
BIN := $(VENV)/bin
PYTHON := $(BIN)/python
SYSTEM_CMAKE := $(shell command -v cmake)
CMAKE := $(or $(SYSTEM_CMAKE),$(BIN)/cmake)
CONFIGURE = $(CMAKE) -S . -DPython_EXECUTABLE="$(abspath $(PYTHON))" --log-level=WARNING
C_FILES = $(shell find runtime src/weebill/deploy tests examples benchmarks -name '*.[ch]' -not -path '*/build/*')

# pip only links the sources here. `make runtime` builds the library, and rebuilds only what has changed.
INSTALL := $(PYTHON) -m pip install --quiet --no-compile --disable-pip-version-check $(if $(SYSTEM_CMAKE),,cmake) \
           --config-settings wheel.cmake=false --config-settings editable.mode=inplace --editable

MAKEFLAGS += --no-print-directory
export ORT_DISABLE_TELEMETRY := 1
# Python compiles only the modules that are used, and the tests start it many times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format runtime wheels windows-python clean
.NOTPARALLEL:

demo: $(VENV)/.installed runtime
	$(BIN)/weebill demo

# Threads would fight over the counters in the generated kernels' inner loops.
COVERAGE_FLAGS = -Og --coverage -fprofile-update=prefer-atomic -fprofile-exclude-files=_kernels
PYTEST = -m pytest -q --numprocesses auto --dist worksteal $(PYTEST_ARGS)
test: export OMP_NUM_THREADS := 1
test: export OPENBLAS_NUM_THREADS := 1

ifndef COVERAGE
test: lint runtime
	$(PYTHON) $(PYTEST)
else
# The same tests, on a runtime that counts its lines. Generated kernels are left out: a test checks that each runs.
test: lint runtime
	find build/coverage -name '*.gcda' -delete
	WEEBILL_LIBRARY="$(abspath build/coverage/libweebill.so)" \
	  $(PYTHON) -m slipcover --source src/weebill --json --out build/coverage/run.json $(PYTEST)
	$(PYTHON) -m slipcover --merge build/coverage/run.json --out build/coverage/python.json --skip-covered --fail-under 90
	$(BIN)/gcovr build/coverage --filter runtime/ --merge-lines --merge-mode-functions separate --fail-under-line 90 \
	  $(if $(shell grep -m1 avx512f /proc/cpuinfo),,--exclude runtime/simd/avx512.c)
endif

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@# For names that Windows lacks. Leaving out the packages' types halves the time, and causes errors of these kinds.
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 --no-site-packages --no-warn-unused-ignores \
	  --disable-error-code union-attr --disable-error-code var-annotated
	$(BIN)/lint-imports --no-cache --no-logo
	$(PYTHON) scripts/import_circles.py
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/.installed-dev
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES)

# Builds the runtime into the source tree, where an editable install finds it.
runtime: | $(PYTHON)
	$(CONFIGURE) -B build/host -DWEEBILL_WERROR=$(or $(WERROR),ON) -DCMAKE_INSTALL_MESSAGE=NEVER
	$(CMAKE) --build build/host --parallel 2
	$(CMAKE) --install build/host --prefix src/weebill
ifdef COVERAGE
	$(CONFIGURE) -B build/coverage -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS="$(COVERAGE_FLAGS)"
	$(CMAKE) --build build/coverage --parallel 2
endif

# Into dist/, for every platform or for some: make wheels PLATFORMS="manylinux-aarch64 windows-x86_64"
wheels: $(VENV)/.installed-dev runtime
	$(PYTHON) scripts/wheels.py $(PLATFORMS)

# For the tests under Wine.
windows-python: $(VENV)/.installed-dev
	$(PYTHON) scripts/windows_python.py

# A newer compiler's new warning should not stop a first look.
demo wheels: WERROR ?= OFF

clean:
	rm -rf build dist src/weebill/lib src/weebill/include

$(PYTHON):
	$(PYTHON3) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(PYTHON)
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(PYTHON)
	$(INSTALL) '.[dev,cross,examples,video]'
	touch $@ $(VENV)/.installed
