"""How the rounds of gradient boosting are run: scikit-learn's parameters, checked."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

from gpuboost.training.params import check_number


class Schedule(NamedTuple):
    n_rounds: int
    learning_rate: float
    subsample: float
    starts_from_zero: bool
    patience: int | None  # None never stops early
    validation_fraction: float
    tol: float


def read_schedule(params: Mapping[str, Any], n_earlier_rounds: int) -> Schedule:
    init, patience = params["init"], params["n_iter_no_change"]
    if init is not None and not (isinstance(init, str) and init == "zero"):
        raise ValueError(
            f"init must be None or 'zero', got {init!r}. Starting from an estimator is not supported."
        )
    n_rounds = check_number("n_estimators", params["n_estimators"], "[1, inf)", Integral)
    if n_rounds < n_earlier_rounds:
        raise ValueError(
            f"warm_start needs n_estimators of at least the {n_earlier_rounds} fitted, got {n_rounds}."
        )
    return Schedule(
        n_rounds=n_rounds,
        learning_rate=check_number("learning_rate", params["learning_rate"], "[0, inf)"),
        subsample=check_number("subsample", params["subsample"], "(0, 1]"),
        starts_from_zero=init is not None,
        patience=None
        if patience is None
        else check_number("n_iter_no_change", patience, "[1, inf)", Integral),
        validation_fraction=check_number("validation_fraction", params["validation_fraction"], "(0, 1)"),
        tol=check_number("tol", params["tol"], "[0, inf)"),
    )
