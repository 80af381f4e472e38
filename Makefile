PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# 12 or 13 where an NVIDIA driver supports it, else empty.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\(1[2-9]\).*/\1/p' | sed 's/1[4-9]/13/')
PROJECT := --editable '.$(if $(CUDA),[cuda$(CUDA)])'

.PHONY: demo test test-slow benchmark

demo: $(VENV)/has-demo
	$(BIN)/python -m gpuboost
	$(BIN)/python examples/flights.py

test: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m pytest --numprocesses 2

test-slow: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses 2 -m slow

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'

# The emulator is checked against the real CuPy, which installs without a driver.
$(VENV)/has-test: PROJECT += $(if $(CUDA),,cupy-cuda12x)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PROJECT) --group $*
	touch $@
