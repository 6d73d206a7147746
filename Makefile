VENV ?= .venv
PYTHON := $(VENV)/bin/python

.PHONY: runtime

# Builds the runtime into the source tree, where an editable install finds it.
runtime:
	cmake -S . -B build/host -DWEEBILL_WERROR=ON -DPython_EXECUTABLE=$(abspath $(PYTHON)) --log-level=WARNING
	cmake --build build/host --parallel 2
	cmake --install build/host --prefix src/weebill
