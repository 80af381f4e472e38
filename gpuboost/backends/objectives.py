"""A backend's part in gradients, links and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.measures import Link, Measure
from gpuboost.backends.ranking import Groups, Ranker

# add_up(targets, out) puts a total in the first cell of `out`.
Summer: TypeAlias = Callable[[Targets, Array], None]


class Objectives(ABC):
    @abstractmethod
    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, knobs: Array = None) -> None:
        """Fill `stats`, (n_outputs, n_rows, 2) float32, with weighted gradients and hessians.

        `knobs`, (2,) float64, is for the losses after `Loss.SOFTMAX`.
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
