"""The names that scripts import from `xgboost.core`."""

from gpuboost.native.booster import Booster
from gpuboost.native.iterator import DataIter
from gpuboost.native.matrix import DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError"]

XGBoostError = ValueError  # XGBoost's is a kind of ValueError, which is what bad input raises here
