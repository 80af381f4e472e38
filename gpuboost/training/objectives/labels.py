"""The labels that an objective or a metric can take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.data.dataset import Dataset


class Domain(NamedTuple):
    description: str  # completes "labels that are"
    holds: Callable[[np.ndarray], np.ndarray]

    def check(self, labels: np.ndarray, user: str, whose: str = "") -> None:
        is_outside = ~self.holds(labels)
        if is_outside.any():
            raise ValueError(
                f"{user} needs labels that are {self.description}, but {is_outside.sum()} of the "
                f"labels{whose} are not. The first is {labels[is_outside][0]:g}."
            )


FINITE = Domain("finite", np.isfinite)
NOT_ZERO = Domain("other than 0", lambda labels: labels != 0)
NOT_NEGATIVE = Domain("0 or more", lambda labels: labels >= 0)
POSITIVE = Domain("above 0", lambda labels: labels > 0)
ABOVE_MINUS_ONE = Domain("above -1", lambda labels: labels > -1)
PROBABILITY = Domain("between 0 and 1", lambda labels: (labels >= 0) & (labels <= 1))
BINARY = Domain("0 or 1", lambda labels: (labels == 0) | (labels == 1))


def whole_numbers(highest: int, remedy: str) -> Domain:
    return Domain(
        f"whole numbers from 0 to {highest} ({remedy})",
        lambda labels: (labels >= 0) & (labels <= highest) & (labels == np.floor(labels)),
    )


def classes(n_classes: int) -> Domain:
    return whole_numbers(n_classes - 1, f"num_class is {n_classes}")


def label_columns(dataset: Dataset) -> np.ndarray:
    """The labels as (n_targets, n_rows)."""
    return np.ascontiguousarray(dataset.labels.reshape(len(dataset.labels), -1).T, np.float64)
