"""Tree ensembles that train on CUDA or on the CPU, and give the same model on both."""

import importlib
import typing

from gpuboost import callback, core, plotting, sklearn
from gpuboost.backends import DeviceMemoryError, DeviceUnavailableError
from gpuboost.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.estimators.clustered import ClusteredXGBClassifier
from gpuboost.estimators.forest import RandomForestClassifier, RandomForestRegressor
from gpuboost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from gpuboost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.export import explain, to_booster, to_onnx
from gpuboost.inspection.rules import export_text
from gpuboost.io.checks import ModelFileError
from gpuboost.native.cross_validation import cv
from gpuboost.native.training import train
from gpuboost.plotting import export_graphviz, plot_importance, plot_learning_curve, plot_tree, to_graphviz
from gpuboost.saving import load, save
from gpuboost.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from gpuboost.training.config import config_context, get_config, set_config

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "Booster",
    "ClusteredXGBClassifier",
    "DMatrix",
    "DataIter",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "DeviceMemoryError",
    "DeviceUnavailableError",
    "ExtMemQuantileDMatrix",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "ModelFileError",
    "QuantileDMatrix",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "callback",
    "config_context",
    "core",
    "cv",
    "explain",
    "export_graphviz",
    "export_text",
    "get_config",
    "load",
    "plot_importance",
    "plot_learning_curve",
    "plot_tree",
    "plotting",
    "save",
    "set_config",
    "sklearn",
    "to_booster",
    "to_graphviz",
    "to_onnx",
    "train",
]

if not typing.TYPE_CHECKING:  # a checker would take any misspelt name for an attribute

    def __getattr__(name: str) -> typing.Any:
        """`gpuboost.dask` is imported on first use, since it needs an extra."""
        if name != "dask":
            raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
        return importlib.import_module("gpuboost.dask")
