"""What boosting minimises, under XGBoost's names."""

from collections.abc import Mapping
from typing import Any

from gpuboost.training.objectives import classification, regression
from gpuboost.training.objectives.base import Fill, Objective
from gpuboost.training.objectives.params import OBJECTIVE_PARAMETERS, ObjectiveParams
from gpuboost.training.params import check_name

__all__ = ["OBJECTIVE_PARAMETERS", "Fill", "Objective", "make_objective"]

_OBJECTIVES: dict[str, type[Objective]] = {
    "reg:squarederror": regression.SquaredError,
    "binary:logistic": classification.Logistic,
    "multi:softprob": classification.Softmax,
    "multi:softmax": classification.LikeliestClass,
}
_NOT_BUILT = ("survival:cox", "survival:aft", "reg:expectileerror", "reg:normal")


def make_objective(params: Mapping[str, Any], n_targets: int = 1) -> Objective:
    """The objective that `params` name and configure, for labels of `n_targets` columns."""
    checked = ObjectiveParams.checked(params)
    check_name("objective", checked.objective, list(_OBJECTIVES), _NOT_BUILT)
    return _OBJECTIVES[checked.objective](checked, n_targets)
