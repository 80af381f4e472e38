"""Tree ensembles that train on CUDA or on the CPU, and give the same model on both."""

from gpuboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.estimators.clustered import ClusteredXGBClassifier
from gpuboost.estimators.forest import RandomForestClassifier, RandomForestRegressor
from gpuboost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.estimators.xgb import XGBClassifier, XGBRegressor

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "ClusteredXGBClassifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "XGBClassifier",
    "XGBRegressor",
]
