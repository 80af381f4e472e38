"""`train`, as `xgboost.dask` spells it."""

from typing import Any, TypedDict

from distributed import Client

from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import client_or_default
from gpuboost.native import training
from gpuboost.native.booster import Booster
from gpuboost.native.callbacks import EvalsLog
from gpuboost.training.xgb.param_names import Params


class Trained(TypedDict):
    booster: Booster
    history: EvalsLog


def train(
    client: Client | None,
    params: Params,
    dtrain: DaskDMatrix,
    num_boost_round: int | None = None,
    **options: Any,
) -> Trained:
    """`gpuboost.train` on a cluster. It takes the same `options`, and returns the eval sets' scores too.

    Callbacks run here, on the client. `obj` and `custom_metric` run on the workers.
    """
    if client_or_default(client) is not DaskDMatrix._checked(dtrain, "dtrain").client:
        raise ValueError("dtrain was made with another Client.")
    history = options.setdefault("evals_result", {})
    return {"booster": training.train(params, dtrain, num_boost_round, **options), "history": history}
