"""The losses of gradient boosting: where each starts, and how the backends are to treat it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.gbdt import GbdtLoss
from gpuboost.backends.layout import Array, Loss
from gpuboost.training.objectives.intercepts import class_scores, label_log_odds, mean_label
from gpuboost.training.params import check_choice, check_number
from gpuboost.training.sums import to_fixed_point


@dataclass(frozen=True)
class BoostingLoss:
    kind: GbdtLoss
    n_outputs: int = 1
    level: float = 0.5  # the pinball loss's quantile, or that of the errors at which Huber's turns linear
    slope: float = 1.0  # absolute error is the median's pinball loss, doubled
    reported_factor: float = 1.0  # scikit-learn reports some losses doubled
    log_odds_per_score: float = 1.0

    @property
    def leaf_level(self) -> float | None:
        """The quantile of its residuals that a leaf's step starts from, if any."""
        return {GbdtLoss.PINBALL: self.level, GbdtLoss.HUBER: 0.5}.get(self.kind)

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The best constant raw scores."""
        if self.kind == GbdtLoss.SQUARED:
            return np.array([mean_label(labels, weights)])
        if self.leaf_level is not None:
            return _label_quantile(labels + 0.0, weights, self.leaf_level)
        if self.kind == GbdtLoss.MULTINOMIAL:
            return class_scores(labels, weights, self.n_outputs)
        return np.array([label_log_odds(labels, weights)]) / self.log_odds_per_score

    def probabilities(self, backend: Backend, scores: Array) -> Array:
        """A classifier's, (n_rows, n_classes)."""
        if self.kind == GbdtLoss.MULTINOMIAL:
            return backend.probabilities(Loss.SOFTMAX, scores)
        return backend.probabilities(Loss.LOGISTIC, scores * self.log_odds_per_score)


def rounded_level(level: float) -> float:
    """By way of a percentage, so that a level on the edge between two rows rounds as scikit-learn's does."""
    return 100 * level / 100


def _label_quantile(labels: np.ndarray, weights: np.ndarray | None, level: float) -> np.ndarray:
    """As in scikit-learn, only an unweighted starting point lies between two labels."""
    if weights is None:
        return np.percentile(labels, [100 * level])
    order = labels.argsort()
    running = np.maximum(to_fixed_point(weights)[0], 1)[order].cumsum()
    wanted = min(math.ceil(rounded_level(level) * running[-1]), running[-1])
    return labels[order[running.searchsorted([wanted])]]


def choose_loss(name: Any, n_classes: int | None, alpha: Any) -> BoostingLoss:
    """The loss called `name`, for `n_classes` classes or (None) for regression."""
    if n_classes is None:
        level = float(check_number("alpha", alpha, "(0, 1)"))
        losses = {
            "squared_error": BoostingLoss(GbdtLoss.SQUARED),
            "absolute_error": BoostingLoss(GbdtLoss.PINBALL, slope=2.0),
            "huber": BoostingLoss(GbdtLoss.HUBER, level=level),
            "quantile": BoostingLoss(GbdtLoss.PINBALL, level=level),
        }
    else:
        binomial = BoostingLoss(GbdtLoss.BINOMIAL, reported_factor=2.0)
        losses = {
            "log_loss": binomial if n_classes == 2 else BoostingLoss(GbdtLoss.MULTINOMIAL, n_classes),
            "exponential": BoostingLoss(GbdtLoss.EXPONENTIAL, log_odds_per_score=2.0),
        }
    check_choice("loss", name, list(losses))
    if name == "exponential" and n_classes != 2:
        raise ValueError(f"loss='exponential' needs two classes, but y has {n_classes}. Use 'log_loss'.")
    return losses[name]
