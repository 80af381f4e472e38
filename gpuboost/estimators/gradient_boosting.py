"""scikit-learn's gradient boosting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.layout import Array
from gpuboost.estimators.base import Classifier, Regressor, labels_of
from gpuboost.estimators.gradient_boosting_base import GradientBoosting
from gpuboost.estimators.tree import TREE_PARAMETERS_DOC
from gpuboost.training.cart.losses import BoostingLoss

_BOOSTING_PARAMETERS_DOC = f"""learning_rate : float, default=0.1
        The share of each tree's best step that is taken.
    n_estimators : int, default=100
        The number of rounds.
    subsample : float, default=1.0
        The share of the rows that each round draws, without replacement. The rest give `oob_scores_`.
    init : None or "zero", default=None
        Start from the best constant, or from raw scores of zero.
    n_iter_no_change : int, default=None
        Stop when the loss on held-out rows beats none of this many rounds before by more than `tol`.
    validation_fraction, tol : float, default=0.1 and 1e-4
        The share of the rows that `n_iter_no_change` holds out, and the least fall in loss that counts.
    warm_start : bool, default=False
        Keep the rounds of the last fit, and add more up to `n_estimators`.
    verbose : bool or int, default=0
        Show a progress bar.
    criterion : "deprecated", "squared_error" or "friedman_mse", default="deprecated"
        Three names for splitting by squared error.
    {TREE_PARAMETERS_DOC.replace("max_depth : int, default=None", "max_depth : int or None, default=3")}"""


class GradientBoostingClassifier(Classifier, GradientBoosting):
    __doc__ = f"""Gradient boosting for classes, with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    loss : "log_loss" or "exponential", default="log_loss"
        The second is for two classes only.
    {_BOOSTING_PARAMETERS_DOC}
    """

    _loss: BoostingLoss

    def __init__(
        self,
        *,
        loss: str = "log_loss",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        init: str | None = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())

    @property
    def init_(self) -> DummyClassifier | str:
        """The model before any tree: "zero", or an estimator that predicts the shares of class indices."""
        self._check_fitted()
        if self._starts_from_zero:
            return "zero"
        with open_backend("cpu", n_jobs=1, n_cells=1) as backend:
            shares = self._loss.probabilities(backend, self.ensemble_.base_scores.reshape(-1, 1))[0]
        return DummyClassifier().fit(np.zeros((len(shares), 1)), np.arange(len(shares), dtype=float), shares)

    def decision_function(self, X: Any) -> Array:
        """Raw scores: (n_rows,) for two classes, else (n_rows, n_classes)."""
        return self._final(X, lambda backend, scores: scores[0] if len(scores) == 1 else scores.T)

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row."""
        return self._final(X, self._labels)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, (n_rows, n_classes), in the order of `classes_`."""
        return self._final(X, self._probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        return self._final(X, lambda backend, scores: backend.xp.log(self._probabilities(backend, scores)))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Raw scores after each round. As in scikit-learn, those of two classes are (n_rows, 1)."""
        return self._staged(X, lambda backend, scores: scores.T)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        return self._staged(X, self._labels)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return self._staged(X, self._probabilities)

    def _probabilities(self, backend: Backend, scores: Array) -> Array:
        return self._loss.probabilities(backend, scores)

    def _labels(self, backend: Backend, scores: Array) -> Array:
        codes = (scores[0] >= 0).astype(np.int64) if len(scores) == 1 else scores.argmax(axis=0)
        return labels_of(codes, self.classes_, backend)


class GradientBoostingRegressor(Regressor, GradientBoosting):
    __doc__ = f"""Gradient boosting for values, with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "huber" or "quantile", default="squared_error"
    alpha : float, default=0.9
        The quantile to predict, or the quantile of the absolute errors at which Huber's loss turns linear.
    {_BOOSTING_PARAMETERS_DOC}
    """

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        learning_rate: float = 0.1,
        n_estimators: int = 100,
        subsample: float = 1.0,
        criterion: str = "deprecated",
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_depth: int | None = 3,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        init: str | None = None,
        random_state: Any = None,
        max_features: float | str | None = None,
        alpha: float = 0.9,
        verbose: int = 0,
        max_leaf_nodes: int | None = None,
        warm_start: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | None = None,
        tol: float = 1e-4,
        ccp_alpha: float = 0.0,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())

    @property
    def init_(self) -> DummyRegressor | str:
        """The model before any tree: "zero", or an estimator that predicts the starting constant."""
        self._check_fitted()
        if self._starts_from_zero:
            return "zero"
        return DummyRegressor().fit(np.zeros((1, 1)), self.ensemble_.base_scores)

    def predict(self, X: Any) -> Array:
        """The value of each row."""
        return self._final(X, lambda backend, scores: scores[0])

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The values after each round."""
        return self._staged(X, lambda backend, scores: scores[0])
