"""Objectives for labels that are classes or probabilities."""

import numpy as np
from scipy.special import expit

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array, Loss
from gpuboost.training.dataset import Dataset
from gpuboost.training.objectives.base import Objective
from gpuboost.training.objectives.intercepts import class_scores, label_log_odds, log_odds
from gpuboost.training.objectives.labels import PROBABILITY, Domain, classes, label_columns

_PROBABILITY_BITS = 18


class Logistic(Objective):
    loss, default_metric, domain = Loss.LOGISTIC, "logloss", PROBABILITY
    gradient_bits, base_score_range = _PROBABILITY_BITS, "(0, 1)"

    def training_weights(self, dataset: Dataset) -> np.ndarray | None:
        if self.params.scale_pos_weight == 1:
            return dataset.weights
        scales = np.where(dataset.labels == 1, self.params.scale_pos_weight, 1.0)
        return scales if dataset.weights is None else scales * dataset.weights

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        return expit(base_scores)

    def _to_score(self, base_score: float) -> float:
        return log_odds(base_score, 1 - base_score)

    def _best_scores(self, dataset: Dataset) -> list[float]:
        return [label_log_odds(labels, dataset.weights) for labels in label_columns(dataset)]

    def linked(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(self.loss, scores.reshape(1, -1))[:, 1].reshape(scores.shape)

    def class_probabilities(self, backend: Backend, scores: Array) -> Array:
        if len(scores) == 1:
            return backend.probabilities(self.loss, scores)
        return super().class_probabilities(backend, scores)


class Softmax(Objective):
    loss, default_metric = Loss.SOFTMAX, "mlogloss"
    gradient_bits, takes_several_targets = _PROBABILITY_BITS, False

    def _count_outputs(self) -> int:
        if self.params.num_class < 2:
            raise ValueError(f"objective {self.name!r} needs num_class, the number of classes: 2 or more.")
        return self.params.num_class

    @property
    def domain(self) -> Domain:
        return classes(self.n_outputs)

    def _best_scores(self, dataset: Dataset) -> np.ndarray:
        return class_scores(dataset.labels.ravel(), dataset.weights, self.n_outputs)

    def linked(self, backend: Backend, scores: Array) -> Array:
        return self.class_probabilities(backend, scores).T

    def class_probabilities(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(self.loss, scores)


class LikeliestClass(Softmax):
    def predictions(self, backend: Backend, scores: Array) -> Array:
        return scores.argmax(axis=0).astype(np.float64)
