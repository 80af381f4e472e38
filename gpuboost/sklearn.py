"""The names that scripts import from `xgboost.sklearn`."""

from gpuboost.estimators.xgb import XGBClassifier, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from gpuboost.estimators.xgb_base import XGBModel
from gpuboost.estimators.xgb_ranker import XGBRanker

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]
