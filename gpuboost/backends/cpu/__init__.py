"""The CPU backend: NumPy arrays, and row loops compiled by Numba."""

from gpuboost.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
