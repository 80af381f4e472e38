"""The CPU backend: NumPy arrays, and row loops compiled by Numba."""

from gpuboost.backends.cpu.backend import CpuBackend, backend_to_predict

__all__ = ["CpuBackend", "backend_to_predict"]
