"""The fitted model, as plain NumPy arrays."""

from gpuboost.model.ensemble import LEAF, Ensemble
from gpuboost.model.linear import LinearModel

__all__ = ["LEAF", "Ensemble", "LinearModel"]
