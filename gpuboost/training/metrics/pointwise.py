"""Metrics that are a weighted mean of the rows' errors, over all targets."""

import math

import numpy as np
from scipy.special import gammaln

from gpuboost.backends import Backend
from gpuboost.backends.host_math import host_log
from gpuboost.backends.layout import Array, Targets
from gpuboost.backends.measures import Measure
from gpuboost.backends.peers import Peers
from gpuboost.training.dataset import Dataset
from gpuboost.training.metrics.base import Metric, Scorer, fetch
from gpuboost.training.objectives import Objective, labels
from gpuboost.training.objectives.base import upload_weights
from gpuboost.training.sums import total_weight, weighted_mean
from gpuboost.training.totals import total_error


class _Mean:
    """Labels and weights on the device, for any number of means of errors against them."""

    def __init__(
        self, backend: Backend, values: np.ndarray, weights: np.ndarray | None, peers: Peers
    ) -> None:
        self._backend, self._peers, self._all_weight = (
            backend,
            peers,
            total_weight(weights, len(values), peers),
        )
        self._column = backend.upload(values), upload_weights(backend, weights)

    def of(self, measure: Measure, parameters: tuple[float, ...], predictions: Array) -> float:
        """`predictions` has a row for each of the measure's `parameters`."""
        predictions = self._backend.xp.ascontiguousarray(predictions)
        totals = [
            total_error(
                self._backend, measure, parameter, Targets(*self._column, predictions[index]), self._peers
            )
            for index, parameter in enumerate(parameters)
        ]
        return fetch(self._backend, sum(totals[1:], totals[0])) / (self._all_weight * len(totals))


class Pointwise(Metric):
    measure: Measure
    domain = labels.FINITE
    parameters: tuple[float, ...] = (0.0,)

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        self.domain.check(dataset.labels, self._title, whose)

    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        values = labels.label_columns(dataset).ravel()
        weights = None if dataset.weights is None else np.tile(dataset.weights, objective.n_targets)
        mean = _Mean(backend, values, weights, dataset.peers)
        constant = self._constant(values, weights, dataset.peers)
        link = objective.probabilities if self.measure == Measure.LOG_LOSS else objective.linked

        def score(scores: Array) -> float:
            predictions = link(backend, scores).reshape(len(self.parameters), -1)
            return self._finish(mean.of(self.measure, self.parameters, predictions) + constant)

        return score

    def _constant(self, values: np.ndarray, weights: np.ndarray | None, peers: Peers) -> float:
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


class AbsoluteError(Pointwise):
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

    def _constant(self, values: np.ndarray, weights: np.ndarray | None, peers: Peers) -> float:
        return weighted_mean(gammaln(values + 1), weights, peers=peers)


class GammaLoss(Pointwise):
    measure, domain = Measure.GAMMA, labels.POSITIVE


class GammaDeviance(GammaLoss):
    def _constant(self, values: np.ndarray, weights: np.ndarray | None, peers: Peers) -> float:
        return -weighted_mean(host_log(values), weights, peers=peers) - 1

    def _finish(self, mean: float) -> float:
        return max(0.0, 2 * mean) if math.isfinite(mean) else mean


class TweedieLoss(Pointwise):
    domain = labels.NOT_NEGATIVE

    def _read_suffix(self, suffix: str | None) -> None:
        power = self._number_in(suffix, "[1, 2)")
        self.name, self.parameters = f"tweedie-nloglik@{power:g}", (power,)
        self.measure = Measure.POISSON if power == 1 else Measure.TWEEDIE


class _OfClasses(Metric):
    def _suits(self, objective: Objective) -> bool:
        return objective.params.num_class > 1

    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None:
        labels.classes(objective.n_outputs).check(dataset.labels, self._title, whose)


class ClassLogLoss(_OfClasses):
    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        codes = dataset.labels.ravel().astype(np.int64)
        own_cells = backend.upload(np.arange(len(codes)) * objective.n_outputs + codes)
        mean = _Mean(backend, np.ones(len(codes)), dataset.weights, dataset.peers)
        return lambda scores: mean.of(
            Measure.LOG_LOSS, (0.0,), objective.class_probabilities(backend, scores).take(own_cells)[None]
        )


class ClassErrorRate(_OfClasses):
    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        codes = backend.upload(dataset.labels.ravel().astype(np.int64))
        mean = _Mean(backend, np.zeros(len(codes)), dataset.weights, dataset.peers)
        return lambda scores: mean.of(
            Measure.PREDICTION, (0.0,), (scores.argmax(axis=0) != codes).astype(np.float64)[None]
        )
