"""A backend's part in the linear booster. kernels/linear.cu declares the same records."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gpuboost.backends.layout import Array

LEAST_CURVATURE = 1e-5  # as in XGBoost, a column with less of it is left alone


class Lines(NamedTuple):
    """The rows of a table, or its columns, one after another. A NaN counts as 0."""

    values: Array  # float64
    places: Array  # int32: where each value is along its line. Empty if the lines are complete
    starts: Array  # (n_lines + 1,) int64
    n_lines: int
    sizes: np.ndarray  # of the lines, on the host


class Descent(NamedTuple):
    """Coordinate descent on one output's second-order loss. The last column, of ones, is the bias's."""

    stats: Array  # (n_rows, 2) float32: the gradients and hessians where the round began
    moves: Array  # (n_rows,) how far each row's score has moved since
    weights: Array  # (n_columns,)
    learning_rate: float
    l1: float  # the penalties, which the bias is free of
    l2: float


class Linear(ABC):
    @abstractmethod
    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        """Step along each column of `order`, a host array. Backends round these sums differently."""

    @abstractmethod
    def propose_steps(self, columns: Lines, descent: Descent) -> Array:
        """The full step that each column but the bias's would take if it were next."""

    @abstractmethod
    def add_products(self, rows: Lines, weights: Array, scores: Array) -> None:
        """Add a linear model, (n_outputs, n_features + 1) with the bias last, to raw scores."""
