"""The fitted model, as plain NumPy arrays."""

from gpuboost.model.ensemble import LEAF, Ensemble

__all__ = ["LEAF", "Ensemble"]
