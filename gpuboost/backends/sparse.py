"""To be deleted."""

from gpuboost.backends.tables import SparseTable

__all__ = ["SparseTable"]
