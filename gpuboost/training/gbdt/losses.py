"""The losses of gradient boosting, as array code that gives the same bits on every backend."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.layout import Array, Loss
from gpuboost.model import Ensemble
from gpuboost.training.gbdt.groups import Groups
from gpuboost.training.objectives.intercepts import class_scores, label_log_odds, mean_label
from gpuboost.training.params import check_choice, check_number

_LEAST_CURVATURE = 1e-150  # a flatter leaf takes no step
_LEAST_PROBABILITY = 1e-300


class BoostingLoss(ABC):
    """A loss first compares targets with scores. The rest of a round is computed from those `errors`."""

    n_outputs = 1
    reported_factor = 1.0  # scikit-learn reports some losses doubled

    @abstractmethod
    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """The best constant raw scores."""

    @abstractmethod
    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Labels in the form that the other methods take."""

    @abstractmethod
    def errors(self, backend: Backend, targets: Array, scores: Array) -> Any:
        """What both the loss and its gradient need to know of raw scores, (n_outputs, n_rows)."""

    @abstractmethod
    def row_losses(self, backend: Backend, errors: Any) -> Array:
        """The unweighted loss of each row."""

    @abstractmethod
    def negative_gradients(self, backend: Backend, errors: Any, output: int) -> Array:
        """What the tree of one output is fitted to."""

    def begin_round(self, backend: Backend, errors: Any, weights: Array | None) -> None:
        """Adapt to the errors of all training rows. Most losses have nothing to adapt."""
        return

    def steps(self, errors: Any, gradients: Array, tree: Ensemble, leaves: Groups) -> np.ndarray:
        """The best step for each leaf of a tree fitted to `gradients`. Those of other nodes are arbitrary."""
        return tree.value[:, 0]


class _RegressionLoss(BoostingLoss):
    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels + 0.0  # no residual is then -0.0, which sorts may put on either side of 0.0

    def errors(self, backend: Backend, targets: Array, scores: Array) -> Array:
        return targets - scores[0]


class SquaredError(_RegressionLoss):
    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.array([mean_label(labels, weights)])

    def row_losses(self, backend: Backend, errors: Array) -> Array:
        return errors * errors

    def negative_gradients(self, backend: Backend, errors: Array, output: int) -> Array:
        return errors


class Quantile(_RegressionLoss):
    def __init__(self, level: float, slope: float = 1.0) -> None:
        """Absolute error is the median's loss at a `slope` of 2."""
        self._level, self._slope = level, slope

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return _label_quantile(self.targets(labels), weights, self._level)

    def row_losses(self, backend: Backend, errors: Array) -> Array:
        return errors * self.negative_gradients(backend, errors, 0)

    def negative_gradients(self, backend: Backend, errors: Array, output: int) -> Array:
        return (self._level - (errors < 0).astype(np.float64)) * self._slope

    def steps(self, errors: Array, gradients: Array, tree: Ensemble, leaves: Groups) -> np.ndarray:
        return leaves.quantiles(errors, self._level)


class Huber(_RegressionLoss):
    _delta: float  # where the loss turns from squared to linear in this round

    def __init__(self, level: float) -> None:
        self._level = level

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return _label_quantile(self.targets(labels), weights, 0.5)

    def begin_round(self, backend: Backend, errors: Array, weights: Array | None) -> None:
        self._delta = float(
            Groups.single(backend, len(errors), weights).quantiles(abs(errors), self._level)[0]
        )

    def row_losses(self, backend: Backend, errors: Array) -> Array:
        clipped = self._clipped(backend, errors)
        return clipped * (errors - 0.5 * clipped)

    def negative_gradients(self, backend: Backend, errors: Array, output: int) -> Array:
        return self._clipped(backend, errors)

    def steps(self, errors: Array, gradients: Array, tree: Ensemble, leaves: Groups) -> np.ndarray:
        backend, medians = leaves.backend, leaves.quantiles(errors, 0.5)
        deviations = self._clipped(backend, errors - backend.upload(medians).take(leaves.of_rows))
        return medians + leaves.sums(deviations) / tree.cover

    def _clipped(self, backend: Backend, values: Array) -> Array:
        return backend.xp.minimum(backend.xp.maximum(values, -self._delta), self._delta) + 0.0


class ClassLoss(BoostingLoss):
    """Its line search is one Newton step."""

    damping = 1.0

    @abstractmethod
    def probabilities(self, backend: Backend, scores: Array) -> Array:
        """(n_rows, n_classes)."""

    @abstractmethod
    def hessians(self, errors: Any, gradients: Array) -> Array:
        """The curvature of each row's loss."""

    def steps(self, errors: Any, gradients: Array, tree: Ensemble, leaves: Groups) -> np.ndarray:
        slopes = tree.value[:, 0] * tree.cover * self.damping
        curvatures = leaves.sums(self.hessians(errors, gradients))
        return np.divide(slopes, curvatures, out=np.zeros(len(slopes)), where=curvatures > _LEAST_CURVATURE)


class _BinaryLoss(ClassLoss):
    log_odds_per_score: float

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.array([label_log_odds(labels, weights)]) / self.log_odds_per_score

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The sign of a score that is wrong."""
        return 1 - 2 * labels

    def probabilities(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(Loss.LOGISTIC, scores * self.log_odds_per_score)


class Binomial(_BinaryLoss):
    log_odds_per_score, reported_factor = 1.0, 2.0

    def errors(self, backend: Backend, targets: Array, scores: Array) -> tuple[Array, Array, Array]:
        """The targets, the odds against each row's class, and 1 over the probability of that class."""
        odds = backend.exp(targets * scores[0])
        return targets, odds, odds + 1.0

    def row_losses(self, backend: Backend, errors: tuple[Array, Array, Array]) -> Array:
        return backend.log(errors[2])

    def negative_gradients(self, backend: Backend, errors: tuple[Array, Array, Array], output: int) -> Array:
        wrong_signs, odds, inverse = errors
        return -(odds / inverse) * wrong_signs

    def hessians(self, errors: tuple[Array, Array, Array], gradients: Array) -> Array:
        return abs(gradients) / errors[2]


class Exponential(_BinaryLoss):
    log_odds_per_score = 2.0

    def errors(self, backend: Backend, targets: Array, scores: Array) -> tuple[Array, Array]:
        """The targets, and each row's loss."""
        return targets, backend.exp(targets * scores[0])

    def row_losses(self, backend: Backend, errors: tuple[Array, Array]) -> Array:
        return errors[1]

    def negative_gradients(self, backend: Backend, errors: tuple[Array, Array], output: int) -> Array:
        return -errors[0] * errors[1]

    def hessians(self, errors: tuple[Array, Array], gradients: Array) -> Array:
        return errors[1]


class Multinomial(ClassLoss):
    def __init__(self, n_classes: int) -> None:
        self.n_outputs, self.damping = n_classes, (n_classes - 1) / n_classes

    def base_scores(self, labels: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return class_scores(labels, weights, self.n_outputs)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int64)

    def probabilities(self, backend: Backend, scores: Array) -> Array:
        return backend.probabilities(Loss.SOFTMAX, scores)

    def errors(self, backend: Backend, targets: Array, scores: Array) -> tuple[Array, Array]:
        """The targets, and the probabilities."""
        return targets, self.probabilities(backend, scores)

    def row_losses(self, backend: Backend, errors: tuple[Array, Array]) -> Array:
        classes, probabilities = errors
        own = probabilities.take(backend.xp.arange(len(classes)) * self.n_outputs + classes)
        return -backend.log(backend.xp.maximum(own, _LEAST_PROBABILITY))

    def negative_gradients(self, backend: Backend, errors: tuple[Array, Array], output: int) -> Array:
        return (errors[0] == output) - errors[1][:, output]

    def hessians(self, errors: tuple[Array, Array], gradients: Array) -> Array:
        sizes = abs(gradients)
        return sizes * (1.0 - sizes)


def _label_quantile(labels: np.ndarray, weights: np.ndarray | None, level: float) -> np.ndarray:
    """As in scikit-learn, only an unweighted starting point lies between two labels."""
    if weights is None:
        return np.percentile(labels, [100 * level])
    with open_backend("cpu", n_jobs=1, n_cells=len(labels)) as backend:
        return Groups.single(backend, len(labels), weights).quantiles(labels, level)


def choose_loss(name: Any, n_classes: int | None, alpha: Any) -> BoostingLoss:
    """The loss called `name`, for `n_classes` classes or (None) for regression."""
    losses: dict[str, BoostingLoss]
    if n_classes is None:
        level = check_number("alpha", alpha, "(0, 1)")
        losses = {
            "squared_error": SquaredError(),
            "absolute_error": Quantile(0.5, slope=2.0),
            "huber": Huber(level),
            "quantile": Quantile(level),
        }
    else:
        losses = {
            "log_loss": Binomial() if n_classes == 2 else Multinomial(n_classes),
            "exponential": Exponential(),
        }
    check_choice("loss", name, list(losses))
    if name == "exponential" and n_classes != 2:
        raise ValueError(f"loss='exponential' needs two classes, but y has {n_classes}. Use 'log_loss'.")
    return losses[name]
