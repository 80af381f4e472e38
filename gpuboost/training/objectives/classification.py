"""Objectives for labels that are classes or probabilities."""

import numpy as np
from scipy.special import expit

from gpuboost.backends import Backend
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Array, Loss
from gpuboost.backends.objectives import Link
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.base import Objective, WeightedLabels
from gpuboost.training.objectives.intercepts import class_scores, label_log_odds, log_odds
from gpuboost.training.objectives.labels import BINARY, PROBABILITY, Domain, classes
from gpuboost.training.sums import weighted_mean

_PROBABILITY_BITS = 18


class Logistic(Objective):
    loss, default_metric, domain = Loss.LOGISTIC, "logloss", PROBABILITY
    gradient_bits, base_score_range = _PROBABILITY_BITS, "(0, 1)"
    link, takes_scale_pos_weight = Link.SIGMOID, True

    def _columns(self, dataset: Dataset) -> list[WeightedLabels]:
        scale, columns = self.params.scale_pos_weight, super()._columns(dataset)
        if scale == 1:
            return columns
        weights = 1.0 if dataset.weights is None else dataset.weights
        return [WeightedLabels(labels, np.where(labels == 1, scale, 1.0) * weights) for labels, _ in columns]

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        return max(1.0, self.params.scale_pos_weight)

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        return expit(base_scores)

    def _to_score(self, base_score: float) -> float:
        return log_odds(base_score, 1 - base_score)

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return label_log_odds(labels, weights, comm)

    def class_probabilities(self, backend: Backend, scores: Array) -> Array:
        if len(scores) == 1:
            return backend.probabilities(self.loss, scores)
        return super().class_probabilities(backend, scores)


class LogisticRegression(Logistic):
    default_metric = "rmse"


class LogOdds(Logistic):
    """Its predictions, and its `base_score`, are raw scores."""

    link, probability_link, base_score_range = Link.IDENTITY, Link.SIGMOID, Objective.base_score_range

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        return base_scores

    def _to_score(self, base_score: float) -> float:
        return base_score


class Hinge(Objective):
    loss, link, default_metric, domain = Loss.HINGE, Link.STEP, "error", BINARY

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return float(np.sign(weighted_mean(2 * labels - 1, weights, comm=comm)))


class Softmax(Objective):
    loss, link, default_metric = Loss.SOFTMAX, Link.SOFTMAX, "mlogloss"
    gradient_bits, takes_several_targets = _PROBABILITY_BITS, False

    def _count_outputs(self) -> int:
        if self.params.num_class < 2:
            raise ValueError(f"objective {self.name!r} needs num_class, the number of classes: 2 or more.")
        return self.params.num_class

    @property
    def domain(self) -> Domain:
        return classes(self.n_outputs)

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> np.ndarray:
        return class_scores(labels, weights, self.n_outputs, comm)

    def predictions(self, backend: Backend, scores: Array) -> Array:
        return self.class_probabilities(backend, scores)  # which are written by row, and need no transposing

    def class_probabilities(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(self.loss, scores)


class LikeliestClass(Softmax):
    def predictions(self, backend: Backend, scores: Array) -> Array:
        return scores.argmax(axis=0).astype(np.float64)
