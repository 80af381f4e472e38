"""The objective and the base score, as XGBoost's files hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.io.checks import require
from gpuboost.io.thresholds import to_float32
from gpuboost.io.xgboost.numbers import as_setting, floats, list_setting
from gpuboost.training.objectives import OBJECTIVE_PARAMETERS, Objective, unread_parameters

_LOGISTIC = ("binary:logistic", "reg:logistic")
_UNSET_PAIRS = 2**32 - 1
_LEAST_PROBABILITY = 1e-6  # XGBoost keeps a base score this far from 0 and 1
_OF_RANKING = [name for name in OBJECTIVE_PARAMETERS if name.startswith(("lambdarank_", "ndcg_"))]
# By how objectives' names start: the group that some version of XGBoost insists on, and its parameters.
_GROUPS = {
    (*_LOGISTIC, "binary:logitraw", "reg:squarederror", "reg:squaredlogerror", "reg:gamma"): (
        "reg_loss_param",
        ["scale_pos_weight"],
    ),
    ("reg:pseudohubererror",): ("pseudo_huber_param", ["huber_slope"]),
    ("reg:quantileerror",): ("quantile_loss_param", ["quantile_alpha"]),
    ("reg:tweedie",): ("tweedie_regression_param", ["tweedie_variance_power"]),
    ("count:poisson",): ("poisson_regression_param", []),
    ("multi:",): ("softmax_multiclass_param", ["num_class"]),
    ("rank:",): ("lambdarank_param", _OF_RANKING),
}


def read_objective(document: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters, with numbers still as text."""
    name, params = document["name"], {}
    for starts, (group, keys) in _GROUPS.items():
        if name.startswith(starts):
            params = {key: text for key, text in document.get(group, {}).items() if key in keys}
    if "quantile_alpha" in params:
        params["quantile_alpha"] = list_setting(params["quantile_alpha"])
    if params.get("lambdarank_num_pair_per_sample") == str(_UNSET_PAIRS):
        del params["lambdarank_num_pair_per_sample"]
    if name not in (*_LOGISTIC, "binary:logitraw"):
        params.pop("scale_pos_weight", None)
    params.pop("lambdarank_unbiased", None)  # it changes no prediction
    params["objective"] = name
    return {key: value for key, value in params.items() if key not in unread_parameters(params)}


def write_objective(objective: Objective) -> dict[str, Any]:
    values = vars(objective.params) | {
        "lambdarank_num_pair_per_sample": objective.params.lambdarank_num_pair_per_sample or _UNSET_PAIRS
    }
    return {"name": objective.name} | {
        group: {key: as_setting(values[key]) for key in keys}
        for starts, (group, keys) in _GROUPS.items()
        if objective.name.startswith(starts)
    }


def read_base_scores(text: str, objective: Objective) -> np.ndarray:
    """The raw scores that XGBoost starts from."""
    given = floats(list_setting(text), "base_score")
    require(len(given) in (1, objective.n_outputs), f"base_score has {len(given)} values")
    if objective.name not in _LOGISTIC:
        return objective.base_scores(None, given.tolist())  # type: ignore[arg-type]
    require(((given >= 0) & (given <= 1)).all(), "base_score is not a probability")
    # In float32, as there: near 1, its rounding shows in the predictions.
    chances = to_float32(given.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    return np.full(objective.n_outputs, -np.log((1 / chances - 1).astype(np.float64)))


def write_base_scores(base_scores: np.ndarray, objective: Objective) -> str:
    """One number if that will do, since versions before 3.1 know no other form."""
    given = to_float32(objective.given_base_score(base_scores))
    if not np.isfinite(given).all():
        raise ValueError("XGBoost's files hold float32, and base_score is beyond it. Use gpuboost.save.")
    if objective.name in _LOGISTIC:
        given = given.clip(np.float32(_LEAST_PROBABILITY), np.float32(1 - _LEAST_PROBABILITY))
    return as_setting(given[0] if (given == given[0]).all() else given)
