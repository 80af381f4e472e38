"""The scikit-learn face of the library."""

from gpuboost.estimators.clustered import ClusteredXGBClassifier
from gpuboost.estimators.xgb import XGBClassifier, XGBRegressor

__all__ = ["ClusteredXGBClassifier", "XGBClassifier", "XGBRegressor"]
