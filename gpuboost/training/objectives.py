"""What boosting minimises. The gradients themselves are in each backend, selected by `loss`."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.layout import Array, Loss
from gpuboost.training.params import check_number
from gpuboost.training.sums import to_fixed_point, weighted_mean

_RAREST_PRIOR = 1e-12


class Objective(ABC):
    name: str
    loss: Loss
    metrics: tuple[str, ...]  # the first is the default
    n_outputs = 1
    gradient_bits = 18  # a smaller unweighted gradient than 2 ** -gradient_bits is as good as zero

    @abstractmethod
    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None, given: Any) -> np.ndarray:
        """The raw scores to start from: those of the user's `base_score`, or else the best constants."""

    def gradient_size(self, labels: np.ndarray, base_scores: np.ndarray) -> float:
        """The most that an unweighted gradient of the first round can be."""
        return 1.0

    def training_weights(
        self, labels: np.ndarray, weights: np.ndarray | None, scale_pos_weight: float
    ) -> np.ndarray | None:
        """As in XGBoost, `scale_pos_weight` multiplies the weight of the rows whose label is 1."""
        if scale_pos_weight == 1:
            return weights
        return np.where(labels == 1, scale_pos_weight, 1.0) * (1.0 if weights is None else weights)

    def predictions(self, backend: Backend, scores: Array) -> Array:
        """Class probabilities, (n_rows, n_classes), or values, (n_rows,)."""
        return backend.probabilities(self.loss, scores)


class SquaredError(Objective):
    name, loss, metrics = "reg:squarederror", Loss.SQUARED_ERROR, ("rmse", "mae")
    gradient_bits = 126  # labels have no natural scale

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None, given: Any) -> np.ndarray:
        if given is not None:
            return np.array([check_number("base_score", given, "(-inf, inf)")])
        # Measured from the lowest label, the mean of a constant is that constant, with no rounding to fit.
        lowest = labels.min()
        return np.array([lowest + weighted_mean(labels - lowest, weights)])

    def gradient_size(self, labels: np.ndarray, base_scores: np.ndarray) -> float:
        return float(max(labels.max() - base_scores[0], base_scores[0] - labels.min()))

    def predictions(self, backend: Backend, scores: Array) -> Array:
        return scores[0]


class Logistic(Objective):
    name, loss, metrics = "binary:logistic", Loss.LOGISTIC, ("logloss", "error", "auc", "rmse", "mae")

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None, given: Any) -> np.ndarray:
        if given is None:
            return np.diff(_log_shares(_class_shares(labels, weights, 2)))
        positive = check_number("base_score", given, "(0, 1)")
        return np.diff(_log_shares(np.array([1 - positive, positive])))


class Softmax(Objective):
    name, loss, metrics = "multi:softprob", Loss.SOFTMAX, ("mlogloss", "merror", "auc")

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None, given: Any) -> np.ndarray:
        if given is None:
            logs = _log_shares(_class_shares(labels, weights, self.n_outputs))
            return logs - weighted_mean(logs, None)
        scores = list(given) if np.ndim(given) == 1 else [given] * self.n_outputs
        if len(scores) != self.n_outputs:
            raise ValueError(f"base_score has {len(scores)} values, but y has {self.n_outputs} classes.")
        return np.array([check_number("base_score", score, "(-inf, inf)") for score in scores])

    def training_weights(
        self, labels: np.ndarray, weights: np.ndarray | None, scale_pos_weight: float
    ) -> np.ndarray | None:
        if scale_pos_weight != 1:
            raise ValueError(
                f"scale_pos_weight={scale_pos_weight} has no meaning for {self.n_outputs} classes under "
                f"{self.name}. Pass sample_weight to fit instead."
            )
        return weights


def _class_shares(labels: np.ndarray, weights: np.ndarray | None, n_classes: int) -> np.ndarray:
    totals = np.zeros(n_classes, np.int64)
    np.add.at(totals, labels.astype(np.intp), 1 if weights is None else to_fixed_point(weights)[0])
    return totals / totals.sum()


def _log_shares(shares: np.ndarray) -> np.ndarray:
    # NumPy's logarithm differs in the last bit from one machine to another.
    with open_backend("cpu", n_jobs=1, n_cells=len(shares)) as backend:
        return backend.log(np.maximum(shares, _RAREST_PRIOR))


def choose_objective(name: str | None, n_classes: int | None) -> Objective:
    """The objective called `name`, or the usual one, for `n_classes` classes or (None) for regression."""
    allowed = (
        ["reg:squarederror"] if n_classes is None else ["binary:logistic", "multi:softprob", "multi:softmax"]
    )
    if name is not None and name not in allowed:
        raise ValueError(f"objective must be one of {allowed}, got {name!r}.")
    if n_classes is None:
        return SquaredError()
    # XGBClassifier also takes its default, binary:logistic, to mean softmax where there are more classes.
    return Logistic() if n_classes == 2 and name in (None, Logistic.name) else Softmax(n_classes)
