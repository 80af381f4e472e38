PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= $(VENV)/oldest
LOWER_BOUNDS := $(shell sed -n 's/^    "\([a-z-]*\)>=\([0-9.]*\)",$$/\1==\2/p' pyproject.toml) cupy-cuda12x==14.0.*

# 12 or 13 where an NVIDIA driver supports it, else empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\(1[2-9]\).*/\1/p' | sed 's/1[4-9]/13/')
PROJECT := --editable '.$(if $(CUDA),[cuda$(CUDA)])'

.PHONY: demo test test-slow test-bounds test-oldest benchmark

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

test-oldest:
	$(MAKE) $(OLDEST)/has-test VENV=$(OLDEST) PYTHON=python3.11 PINS="$(LOWER_BOUNDS)"
	$(OLDEST)/bin/python -m pytest --numprocesses 2 --dist loadgroup $(TESTS)

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'

# The emulator is checked against the real CuPy, which installs without a driver.
$(VENV)/has-test: PROJECT += $(if $(CUDA),,cupy-cuda12x)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PROJECT) $(PINS) --group $*
	touch $@
