"""Objectives whose raw score is the logarithm of a mean: Tweedie's family, with its two ends."""

import numpy as np

from gpuboost.backends.arithmetic import host_exp, host_log
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Loss
from gpuboost.backends.objectives import Link
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.base import Objective
from gpuboost.training.objectives.intercepts import mean_label
from gpuboost.training.objectives.labels import NOT_NEGATIVE, POSITIVE, label_columns

_MEAN_OF_ZEROS = 1e-6


class Tweedie(Objective):
    loss, link, domain, base_score_range = Loss.TWEEDIE, Link.EXP, NOT_NEGATIVE, "[1e-30, 1e30]"

    @property
    def loss_param(self) -> float:
        return self.params.tweedie_variance_power

    @property
    def default_metric(self) -> str:
        return f"tweedie-nloglik@{self.loss_param:g}"

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return self._to_score(mean_label(labels, weights, comm) or _MEAN_OF_ZEROS)

    def _to_score(self, base_score: float) -> float:
        return host_log(np.array([base_score]))[0]

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        return np.exp(base_scores)

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        largest = np.maximum(label_columns(dataset).max(axis=1), host_exp(base_scores))
        # A gain is about as large as a gradient here, not as its square.
        return float(np.sqrt(largest * host_exp((1 - self.loss_param) * base_scores)).max())


class Poisson(Tweedie):
    loss_param, default_metric = 1.0, "poisson-nloglik"


class Gamma(Tweedie):
    loss_param, default_metric, domain = 2.0, "gamma-deviance", POSITIVE
