"""Labels and weights as scikit-learn's trees take them: one target or several, and weights by class."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.data.targets import check_magnitudes, read_classes, read_numbers, read_weights


class Supervision(NamedTuple):
    labels: np.ndarray  # (n_rows, n_targets) float64; a class is its index
    classes: list[np.ndarray]  # of each target; empty for regression
    weights: np.ndarray | None  # class weights included

    @property
    def n_classes(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes))


def read_supervision(
    y: Any,
    sample_weight: Any,
    n_rows: int,
    is_classifier: bool,
    class_weight: Any = None,
    balances_weights: bool = False,
) -> Supervision:
    """A `class_weight` of "balanced" evens out the classes' rows; with `balances_weights`, their weights."""
    table: Any = y if y is None or isinstance(y, np.ma.MaskedArray) else np.asarray(to_host(y))
    columns = list(table.T) if np.ndim(table) == 2 and table.shape[1] > 1 else [table]
    weights = read_weights(sample_weight, n_rows)
    classes: list[np.ndarray] = []
    if is_classifier:
        classes, codes = map(
            list, zip(*(read_classes(column, n_rows, least=1) for column in columns), strict=True)
        )
    else:
        codes = [read_numbers(column, n_rows) for column in columns]
    supervision = Supervision(np.stack(codes, axis=1), classes, weights)
    if class_weight is not None:
        by_class = _class_weights(
            supervision if balances_weights else supervision._replace(weights=None), class_weight
        )
        weights = read_weights(by_class if weights is None else by_class * weights, n_rows, "class_weight")

    check_magnitudes(supervision.labels, weights)
    return supervision._replace(weights=weights)


def _class_weights(supervision: Supervision, class_weight: Any) -> np.ndarray:
    """Each row's weight by its class; with several targets, the product of those."""
    n_targets = len(supervision.classes)
    rules = list(class_weight) if isinstance(class_weight, list | tuple) else [class_weight]
    rules *= n_targets if isinstance(class_weight, str) else 1
    if len(rules) != n_targets or not all(isinstance(rule, Mapping) or rule == "balanced" for rule in rules):
        raise ValueError(
            f"class_weight must be 'balanced', or a dict for each of the {n_targets} target(s), "
            f"got {class_weight!r}."
        )
    weights = np.ones(len(supervision.labels))
    for rule, classes, codes in zip(
        rules, supervision.classes, supervision.labels.T.astype(np.intp), strict=True
    ):
        if rule == "balanced":
            totals = np.bincount(codes, supervision.weights)
            by_class = totals.sum() / (len(classes) * np.where(totals > 0, totals, 1))
        else:
            names = classes.tolist()
            # A fold may lack a class, so a spare key is an error only where it can be a misspelt one.
            if set(rule) - set(names) and set(names) - set(rule):
                raise ValueError(f"class_weight names {list(rule)}, but the classes of y are {names}.")
            by_class = np.array([rule.get(name, 1.0) for name in names], float)
        weights *= by_class[codes]
    return weights
