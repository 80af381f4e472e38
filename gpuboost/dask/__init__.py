"""Training on a Dask cluster, to the model that one process would get. It needs the `dask` extra."""

from gpuboost.dask.estimators import (
    DaskXGBClassifier,
    DaskXGBRegressor,
    DaskXGBRFClassifier,
    DaskXGBRFRegressor,
)
from gpuboost.dask.group import WorkerLostError
from gpuboost.dask.matrix import DaskDMatrix, DaskQuantileDMatrix
from gpuboost.dask.prediction import inplace_predict, predict
from gpuboost.dask.training import train

__all__ = [
    "DaskDMatrix",
    "DaskQuantileDMatrix",
    "DaskXGBClassifier",
    "DaskXGBRFClassifier",
    "DaskXGBRFRegressor",
    "DaskXGBRegressor",
    "WorkerLostError",
    "inplace_predict",
    "predict",
    "train",
]
