"""Metrics that are a weighted mean of the rows' errors, over all targets."""

import math
import operator
from functools import reduce

import numpy as np
from scipy.special import gammaln

from gpuboost.backends import Backend
from gpuboost.backends.arithmetic import host_log
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Array, Targets
from gpuboost.backends.objectives import Link, Measure
from gpuboost.data.dataset import Dataset
from gpuboost.training.metrics.base import Metric, Reduction
from gpuboost.training.objectives import Objective, labels
from gpuboost.training.objectives.base import WeightedLabels, upload_columns
from gpuboost.training.sums import total_weight, weighted_mean
from gpuboost.training.totals import summer


def _mean_error(
    backend: Backend,
    measure: Measure,
    parameters: tuple[float, ...],
    column: WeightedLabels,
    comm: Communicator,
) -> Reduction:
    """The predictions hold those for all of the host's `column`, once for each of the `parameters`."""
    n_rows, (on_device,) = len(column.labels), upload_columns(backend, [column])
    divisor = total_weight(column.weights, n_rows, comm) * len(parameters)
    summers = [summer(backend, measure, parameter, n_rows, comm) for parameter in parameters]

    def queue(predictions: Array, out: Array) -> None:
        predictions = predictions.reshape(-1, n_rows)
        for index, add_up in enumerate(summers):
            add_up(Targets(*on_device, predictions[index]), out[index:])

    # Not `sum`, which makes up for its rounding.
    return Reduction(queue, lambda totals: reduce(operator.add, totals) / divisor, len(parameters))


class Pointwise(Metric):
    measure: Measure
    domain = labels.FINITE
    parameters: tuple[float, ...] = (0.0,)

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        self.domain.check(dataset.labels, self._title, whose)

    def link(self, objective: Objective) -> Link:
        return objective.probability_link if self.measure == Measure.LOG_LOSS else objective.link

    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        values = labels.label_columns(dataset).ravel()
        weights = None if dataset.weights is None else np.tile(dataset.weights, objective.n_targets)
        mean = _mean_error(
            backend, self.measure, self.parameters, WeightedLabels(values, weights), dataset.comm
        )
        constant = self._constant(values, weights, dataset.comm)
        return mean._replace(finish=lambda totals: self._finish(mean.finish(totals) + constant))

    def _constant(self, values: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        """The part of the mean that depends on the labels alone."""
        return 0.0

    def _finish(self, mean: float) -> float:
        return mean


class RootMeanSquaredError(Pointwise):
    measure = Measure.SQUARED

    def _finish(self, mean: float) -> float:
        return math.sqrt(mean)


class RootMeanSquaredLogError(RootMeanSquaredError):
    measure, domain = Measure.SQUARED_LOG, labels.ABOVE_MINUS_ONE


class MeanAbsoluteError(Pointwise):
    measure = Measure.ABSOLUTE


class RelativeError(Pointwise):
    measure, domain = Measure.RELATIVE, labels.NOT_ZERO


class PseudoHuberError(Pointwise):
    measure = Measure.PSEUDO_HUBER

    def _read_suffix(self, suffix: str | None) -> None:
        super()._read_suffix(suffix)
        self.parameters = (self._params.huber_slope,)


class PinballLoss(Pointwise):
    measure = Measure.PINBALL

    def _read_suffix(self, suffix: str | None) -> None:
        super()._read_suffix(suffix)
        self.parameters = self._params.quantiles(self._title)

    def _suits(self, objective: Objective) -> bool:
        return objective.n_outputs == objective.n_targets * len(self.parameters)


class LogLoss(Pointwise):
    measure, domain = Measure.LOG_LOSS, labels.PROBABILITY


class ErrorRate(Pointwise):
    measure, domain, parameters = Measure.MISCLASSIFIED, labels.PROBABILITY, (0.5,)

    def _read_suffix(self, suffix: str | None) -> None:
        if suffix is not None:
            threshold = self._number_in(suffix, "(-inf, inf)")
            self.name, self.parameters = "error" if threshold == 0.5 else f"error@{threshold:g}", (threshold,)


class PoissonLoss(Pointwise):
    measure, domain = Measure.POISSON, labels.NOT_NEGATIVE

    def _constant(self, values: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return weighted_mean(gammaln(values + 1), weights, comm=comm)


class GammaLoss(Pointwise):
    measure, domain = Measure.GAMMA, labels.POSITIVE


class GammaDeviance(GammaLoss):
    def _constant(self, values: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return -weighted_mean(host_log(values), weights, comm=comm) - 1

    def _finish(self, mean: float) -> float:
        return max(0.0, 2 * mean) if math.isfinite(mean) else mean


class TweedieLoss(Pointwise):
    domain = labels.NOT_NEGATIVE

    def _read_suffix(self, suffix: str | None) -> None:
        power = self._number_in(suffix, "[1, 2)")
        self.name, self.parameters = f"tweedie-nloglik@{power:g}", (power,)
        self.measure = Measure.POISSON if power == 1 else Measure.TWEEDIE


class _OfClasses(Metric):
    """The link has compared each row with its class, so the measure gets a label of 1 for all."""

    measure: Measure

    def _suits(self, objective: Objective) -> bool:
        return objective.params.num_class > 1

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        labels.classes(objective.n_outputs).check(dataset.labels, self._title, whose)

    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        column = WeightedLabels(np.ones(len(dataset.labels)), dataset.weights)
        return _mean_error(backend, self.measure, (0.0,), column, dataset.comm)


class ClassLogLoss(_OfClasses):
    measure = Measure.LOG_LOSS

    def link(self, objective: Objective) -> Link:
        return Link.OWN_CLASS


class ClassErrorRate(_OfClasses):
    measure = Measure.PREDICTION

    def link(self, objective: Objective) -> Link:
        return Link.WRONG_CLASS
