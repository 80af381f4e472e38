"""Decision trees as scikit-learn grows them, for forests, AdaBoost and gradient boosting."""

from gpuboost.training.cart.grower import CartGrower
from gpuboost.training.cart.settings import Labels, TreeSettings, read_settings

__all__ = ["CartGrower", "Labels", "TreeSettings", "read_settings"]
