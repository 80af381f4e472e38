"""Scores of a model's predictions, under XGBoost's names."""

from collections.abc import Mapping
from typing import Any

from gpuboost.training.metrics import curves, pointwise, ranking
from gpuboost.training.metrics.base import Metric
from gpuboost.training.objectives.params import ObjectiveParams
from gpuboost.training.params import check_name

__all__ = ["Metric", "higher_is_better", "make_metric"]

_METRICS: dict[str, type[Metric]] = {
    "rmse": pointwise.RootMeanSquaredError,
    "rmsle": pointwise.RootMeanSquaredLogError,
    "mae": pointwise.MeanAbsoluteError,
    "mape": pointwise.RelativeError,
    "mphe": pointwise.PseudoHuberError,
    "quantile": pointwise.PinballLoss,
    "poisson-nloglik": pointwise.PoissonLoss,
    "gamma-nloglik": pointwise.GammaLoss,
    "gamma-deviance": pointwise.GammaDeviance,
    "tweedie-nloglik": pointwise.TweedieLoss,
    "logloss": pointwise.LogLoss,
    "error": pointwise.ErrorRate,
    "mlogloss": pointwise.ClassLogLoss,
    "merror": pointwise.ClassErrorRate,
    "auc": curves.AreaUnderRoc,
    "aucpr": curves.AreaUnderPrecision,
    "ndcg": ranking.Ndcg,
    "ndcg-": ranking.Ndcg,
    "map": ranking.MeanAveragePrecision,
    "map-": ranking.MeanAveragePrecision,
    "pre": ranking.PrecisionAtK,
}
_NOT_BUILT = (
    "ams",
    "cox-nloglik",
    "aft-nloglik",
    "interval-regression-accuracy",
    "expectile",
    "normal-nloglik",
)


def make_metric(name: str, params: Mapping[str, Any]) -> Metric:
    """The metric of a name such as "rmse" or "ndcg@10-". Some read their settings from `params`."""
    kind = name.partition("@")[0] if isinstance(name, str) else name
    check_name("eval_metric", kind, list(_METRICS), _NOT_BUILT)
    return _METRICS[kind](name, ObjectiveParams.checked(params))


def higher_is_better(name: str) -> bool | None:
    """The direction of the metric called `name`, or None if there is no such metric."""
    metric = _METRICS.get(name.partition("@")[0])
    return None if metric is None else metric.higher_is_better
