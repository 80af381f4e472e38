"""The scores of each round, from whatever recorded them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

_CV_COLUMN = re.compile(r"(train|test)-(.+)-mean")


class Curve(NamedTuple):
    scores: np.ndarray
    spreads: np.ndarray | None = None  # the standard deviation among folds


def curves_of(source: Any) -> dict[str, dict[str, Curve]]:
    """By metric, and then by the name of the rows that were scored."""
    curves: dict[str, dict[str, Curve]] = {}
    for name, of_rows in _log_of(source).items():
        for metric, scores in of_rows.items():
            values = np.asarray(scores, float)
            curves.setdefault(metric, {})[name] = Curve(*values.T) if values.ndim == 2 else Curve(values)
    if not curves:
        raise ValueError("No scores were recorded. Pass eval_set to fit, or evals and evals_result to train.")
    return curves


def _log_of(source: Any) -> Mapping[str, Mapping[str, Any]]:
    if hasattr(source, "_learning_log"):
        source._check_fitted()
        return source._learning_log()
    table = source.scores if isinstance(source, tuple) and hasattr(source, "scores") else source
    if not hasattr(table, "keys"):
        raise TypeError(
            "Expected a boosting estimator, the evals_result that train filled, or the result of cv, got "
            f"{type(source).__name__}."
        )
    if all(isinstance(table[key], Mapping) for key in table):
        return table
    log: dict[str, dict[str, Any]] = {}
    for match in filter(None, (_CV_COLUMN.fullmatch(str(key)) for key in table)):
        columns = table[match[0]], table[f"{match[1]}-{match[2]}-std"]
        log.setdefault(match[1], {})[match[2]] = np.column_stack(columns)
    return log
