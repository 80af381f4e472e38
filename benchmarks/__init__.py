"""Times gpuboost beside other libraries. docs/benchmark.md says what is measured and how."""

from pathlib import Path

ROOT = Path(__file__).parents[1]  # of the checkout, where child processes start
