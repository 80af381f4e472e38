"""A backend's part in gradients, links and metrics. kernels/measures.cu declares the same enums in C++."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.ranking import Groups, Ranker

# Floats are added in one order on every device. A block of rows is dealt out to the lanes in turn, each lane
# adds its own, and the lanes are then folded in half until one is left.
BLOCK_ROWS = 1024
LANES = 32


class Link(IntEnum):
    """A function of a row's raw scores."""

    IDENTITY = 0
    SIGMOID = 1
    EXP = 2
    EXP_MINUS_ONE = 3
    STEP = 4  # 1 above 0, or else 0
    SORTED = 5
    SOFTMAX = 6
    # These take the row's class, and give one value:
    OWN_CLASS = 7  # its probability
    WRONG_CLASS = 8  # 1 if another class is the likeliest, or else 0


class Measure(IntEnum):
    """A function of a label, a prediction and, for some, a parameter."""

    PREDICTION = 0
    SQUARED = 1
    SQUARED_LOG = 2
    ABSOLUTE = 3
    ROOT_ABSOLUTE = 4
    RELATIVE = 5
    PSEUDO_HUBER = 6  # of a slope
    PINBALL = 7  # of a quantile
    LOG_LOSS = 8
    MISCLASSIFIED = 9  # of a threshold
    POISSON = 10
    GAMMA = 11
    TWEEDIE = 12  # of a variance power above 1


# add_up(targets, out) puts a total in the first cell of `out`.
Summer: TypeAlias = Callable[[Targets, Array], None]


class Objectives(ABC):
    @abstractmethod
    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, params: Array = None) -> None:
        """Fill `stats`, (n_outputs, n_rows, 2) float32, with weighted gradients and hessians.

        `params`, (2,) float64, is for the losses after `Loss.SOFTMAX`.
        """

    @abstractmethod
    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        """The sum of the weighted errors of each block of rows. `targets.scores` are 1-D predictions."""

    def total_error(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        """The same over all rows, as an array of one value, so that nothing waits for the device."""
        return self.total_of_blocks(self.total_blocks(measure, parameter, targets))

    def total_of_blocks(self, totals: Array) -> Array:
        return totals if len(totals) == 1 else self.total(totals, totals[:0])

    def total(self, values: Array, weights: Array) -> Array:
        """The weighted sum of 1-D float64 values, likewise. Empty weights are all 1."""
        return self.total_error(Measure.PREDICTION, 0.0, Targets(values, weights, values))

    @abstractmethod
    def summer(self, measure: Measure, parameter: float, n_rows: int) -> Summer:
        """`total_error` of up to `n_rows`, for use in each round: on a GPU, a call is one launch."""

    @abstractmethod
    def linker(
        self,
        link: Link,
        shape: tuple[int, int],
        rows: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> Callable[[Array], Array]:
        """A function of raw scores, likewise. Its result is 2-D, in C order, and lasts until its next call.

        It takes `rows` from the scores, which leaves them with this `shape`. `classes` are those rows'.
        """

    @abstractmethod
    def square_mean(self, total: Array, weight: float) -> None:
        """Divide the first cell of `total` by `weight`, and square it."""

    @abstractmethod
    def ranker(self, groups: Groups) -> Ranker: ...

    @abstractmethod
    def probabilities(self, loss: Loss, scores: Array) -> Array:
        """Class probabilities, (n_rows, n_classes), of raw scores."""

    @abstractmethod
    def log(self, values: Array) -> Array:
        """The natural logarithm of positive, normal float64 values in a 1-D array."""
