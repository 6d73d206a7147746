VENV ?= .venv
PYTHON3 ?= python3
BIN := $(VENV)/bin
PYTHON := $(BIN)/python
SYSTEM_CMAKE := $(shell command -v cmake)
CMAKE := $(or $(SYSTEM_CMAKE),$(BIN)/cmake)
C_FILES = $(shell find runtime tests examples benchmarks -name '*.[ch]' -not -path '*/build/*')

# pip only links the sources here. `make runtime` builds the library, and rebuilds only what has changed.
INSTALL := $(PYTHON) -m pip install --quiet --disable-pip-version-check $(if $(SYSTEM_CMAKE),,cmake) \
           --config-settings wheel.cmake=false --config-settings editable.mode=inplace --editable

MAKEFLAGS += --no-print-directory
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint format runtime clean
.NOTPARALLEL:

demo: $(VENV)/.installed runtime
	$(BIN)/weebill demo

test: lint runtime
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTHON) -m pytest -q --numprocesses auto $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

format: $(VENV)/.installed-dev
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES)

# Builds the runtime into the source tree, where an editable install finds it.
runtime: | $(PYTHON)
	$(CMAKE) -S . -B build/host -DWEEBILL_WERROR=$(or $(WERROR),ON) -DPython_EXECUTABLE="$(abspath $(PYTHON))" \
	  -DCMAKE_INSTALL_MESSAGE=NEVER --log-level=WARNING
	$(CMAKE) --build build/host --parallel 2
	$(CMAKE) --install build/host --prefix src/weebill

# A newer compiler's new warning should not stop a first look.
demo: WERROR ?= OFF

clean:
	rm -rf build dist src/weebill/lib src/weebill/include

$(PYTHON):
	$(PYTHON3) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(PYTHON)
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(PYTHON)
	$(INSTALL) '.[dev,cross]'
	touch $@ $(VENV)/.installed
