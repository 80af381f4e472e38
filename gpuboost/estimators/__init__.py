"""The scikit-learn face of the library."""

from gpuboost.estimators.xgb import XGBClassifier, XGBRegressor

__all__ = ["XGBClassifier", "XGBRegressor"]
