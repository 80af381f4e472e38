PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

# 12 or 13 where an NVIDIA driver supports it, else empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\(1[2-9]\).*/\1/p' | sed 's/1[4-9]/13/')
PROJECT := --editable '.$(if $(CUDA),[cuda$(CUDA)])'

.PHONY: demo test test-slow test-bounds benchmark

demo: $(VENV)/has-demo
	$(BIN)/python -m gpuboost
	$(BIN)/python examples/flights.py

test: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -m slow

# Numba's cache does not tell checked code from unchecked, so this has a folder of its own.
test-bounds: $(VENV)/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(VENV)/checked-loops \
		$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup -k 'not emulator' $(TESTS)

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The emulator is checked against the real CuPy, which installs without a driver.
$(VENV)/has-test: PROJECT += $(if $(CUDA),,'cupy-cuda12x>=14.3')

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PROJECT) --group $*
	touch $@
