"""A backend's part in gradients, links and metrics."""

from abc import ABC, abstractmethod

from gpuboost.backends.layout import (
    Array,
    Loss,
    Targets,
)
from gpuboost.backends.measures import Measure
from gpuboost.backends.ranking import Contest, Groups, Standings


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
    def rank_rows(self, groups: Groups, scores: Array) -> Array:
        """The entries (see ranking.py) of each group by falling score. Rows that tie keep their order."""

    @abstractmethod
    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        """Fill `stats`, (n_rows, 2) float32, with LambdaRank's. `key` seeds the sampling of pairs."""

    @abstractmethod
    def count_wins(self, groups: Groups, scores: Array) -> Array:
        """For each row, how many later rows of its group score lower, as float64. A tie counts half."""

    @abstractmethod
    def sigmoid(self, values: Array) -> Array:
        """The logistic function of float64 values in a 1-D array."""

    @abstractmethod
    def probabilities(self, loss: Loss, scores: Array) -> Array:
        """Class probabilities, (n_rows, n_classes), of raw scores."""

    @abstractmethod
    def log(self, values: Array) -> Array:
        """The natural logarithm of positive, normal float64 values in a 1-D array."""

    @abstractmethod
    def exp(self, values: Array) -> Array:
        """e to the power of float64 values in a 1-D array, which are clipped to [-700, 700]."""
