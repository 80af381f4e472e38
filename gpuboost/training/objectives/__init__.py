"""What boosting minimises, under XGBoost's names."""

from collections.abc import Mapping
from typing import Any

from gpuboost.training.objectives import classification, log_link, ranking, regression
from gpuboost.training.objectives.base import Gradients, Objective
from gpuboost.training.objectives.params import OBJECTIVE_PARAMETERS, ObjectiveParams
from gpuboost.training.params import check_name

__all__ = ["OBJECTIVE_PARAMETERS", "Gradients", "Objective", "make_objective", "unread_parameters"]

_OBJECTIVES: dict[str, type[Objective]] = {
    "reg:squarederror": regression.SquaredError,
    "reg:squaredlogerror": regression.SquaredLogError,
    "reg:squaredlog1perror": regression.SquaredErrorOfLogs,
    "reg:pseudohubererror": regression.PseudoHuber,
    "reg:absoluteerror": regression.AbsoluteError,
    "reg:quantileerror": regression.Quantiles,
    "reg:tweedie": log_link.Tweedie,
    "reg:gamma": log_link.Gamma,
    "count:poisson": log_link.Poisson,
    "reg:logistic": classification.LogisticRegression,
    "binary:logistic": classification.Logistic,
    "binary:logitraw": classification.LogOdds,
    "binary:hinge": classification.Hinge,
    "multi:softprob": classification.Softmax,
    "multi:softmax": classification.LikeliestClass,
    "rank:pairwise": ranking.RankPairwise,
    "rank:ndcg": ranking.RankNdcg,
    "rank:map": ranking.RankMap,
}
_NOT_BUILT = ("survival:cox", "survival:aft", "reg:expectileerror", "reg:normal")
# How the names of the objectives and metrics that read a parameter start.
_READERS = {
    "tweedie_variance_power": ("reg:tweedie",),
    "huber_slope": ("reg:pseudohubererror", "mphe"),
    "quantile_alpha": ("reg:quantileerror", "quantile"),
    "ndcg_exp_gain": ("rank:ndcg", "rank:pairwise", "ndcg"),
    **{name: ("rank:",) for name in OBJECTIVE_PARAMETERS if name.startswith("lambdarank_")},
}


def make_objective(params: Mapping[str, Any], n_targets: int = 1) -> Objective:
    """The objective that `params` name and configure, for labels of `n_targets` columns."""
    checked = ObjectiveParams.checked(params)
    check_name("objective", checked.objective, list(_OBJECTIVES), _NOT_BUILT)
    return _OBJECTIVES[checked.objective](checked, n_targets)


def unread_parameters(params: Mapping[str, Any]) -> list[str]:
    """Those of `params` that belong to other objectives and metrics than theirs."""
    names = [params.get("objective", ObjectiveParams.objective), *params.get("eval_metric", ())]
    return [
        key
        for key, starts in _READERS.items()
        if key in params and not any(name.startswith(starts) for name in names)
    ]
