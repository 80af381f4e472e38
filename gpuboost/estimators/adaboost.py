"""scikit-learn's AdaBoost."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn.tree

from gpuboost.backends import Backend
from gpuboost.backends.adaboost import RowLoss
from gpuboost.backends.layout import Array, Loss
from gpuboost.estimators.adaboost_base import BaseAdaBoost
from gpuboost.estimators.base import Classifier, Regressor, labels_of
from gpuboost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.model import Ensemble
from gpuboost.prediction import Finish
from gpuboost.training.cart.adaboost import R2_LOSSES
from gpuboost.training.params import check_choice

_PARAMETERS_DOC = """n_estimators : int, default=50
        The most trees. Boosting ends early at a tree that is perfect, or too poor to help.
    learning_rate : float, default=1
        Multiplies each tree's weight, and so how far it shifts the weights of the rows.
    random_state, max_bins, n_jobs, device : default=None, 255, None and "auto"
        As for a decision tree. Left at its default, each takes the value in `estimator`.
    verbose : bool or int, default=0
        Show a progress bar."""


class AdaBoostClassifier(Classifier, BaseAdaBoost):
    __doc__ = f"""AdaBoost by SAMME, with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    estimator : DecisionTreeClassifier, gpuboost's or scikit-learn's, default=None
        Read for its parameters. None is a tree of depth 1.
    algorithm : "SAMME"
    {_PARAMETERS_DOC}
    """

    _tree_type, _sklearn_tree_type = DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier
    _default_depth = 1
    algorithm: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str = "SAMME",
        random_state: Any = None,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())

    def decision_function(self, X: Any) -> Array:
        """The mean vote for each class, (n_rows, n_classes). With two, the second's lead, (n_rows,)."""
        return self._from_votes(X, self._decisions_of)

    def predict(self, X: Any) -> Array:
        """The label with the greatest weight of trees behind it."""
        return self._from_votes(X, self._labels_of)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities in the order of `classes_`: a softmax of the mean votes."""
        return self._from_votes(X, self._probabilities_of)

    def predict_log_proba(self, X: Any) -> Array:
        return self._from_votes(
            X, lambda backend, votes: backend.xp.log(self._probabilities_of(backend, votes))
        )

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """`decision_function` after each tree."""
        return self._from_staged_votes(X, self._decisions_of)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each tree."""
        return self._from_staged_votes(X, self._labels_of)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """`predict_proba` after each tree."""
        return self._from_staged_votes(X, self._probabilities_of)

    def _read_loss(self) -> RowLoss:
        if self.algorithm != "SAMME":
            raise ValueError(
                f"algorithm must be 'SAMME', got {self.algorithm!r}. "
                "SAMME.R is not supported, and scikit-learn has dropped it too."
            )
        return RowLoss.MISCLASSIFIED

    def _adopt(self, trees: Ensemble) -> None:
        """Turn each node's class shares into its tree's vote, so that prediction is a plain sum."""
        self.classes_, self.n_classes_, self._shares = self._classes[0], trees.n_outputs, trees.value
        is_chosen = trees.value.argmax(axis=1)[:, None] == np.arange(self.n_classes_)
        if self.n_classes_ > 2:
            votes = np.where(is_chosen, 1.0, -1 / (self.n_classes_ - 1))
        else:
            votes = 2.0 * is_chosen[:, -1:] - 2.0 * is_chosen[:, :1]
        votes *= self.estimator_weights_[trees.tree_of_nodes(), None]
        self.ensemble_ = replace(trees, value=votes, base_scores=np.zeros(votes.shape[1]))

    def _grown_trees(self) -> Ensemble:
        return replace(self.ensemble_, value=self._shares, base_scores=np.zeros(self.n_classes_))

    def _summed_trees(self) -> tuple[Ensemble, float]:
        return self.ensemble_, float(self._tree_weights().cumsum()[-1])

    def _from_votes(self, X: Any, finish: Finish) -> Array:
        """`finish` applied to the mean votes, (n_outputs, n_rows), and returned where X is."""
        table, (trees, total) = self._read_like_fitted(X), self._summed_trees()
        return self._predictor().predict(
            table, lambda backend, sums: finish(backend, sums / total), range(trees.n_trees)
        )

    def _from_staged_votes(self, X: Any, finish: Finish) -> Iterator[Array]:
        table = self._read_like_fitted(X)
        yield from self._predictor().staged(table, finish, self._tree_weights().cumsum().tolist())

    def _decisions_of(self, backend: Backend, votes: Array) -> Array:
        return votes[0] if self.n_classes_ == 2 else votes.T

    def _labels_of(self, backend: Backend, votes: Array) -> Array:
        codes = (votes[0] > 0).astype(np.intp) if self.n_classes_ == 2 else votes.argmax(axis=0)
        return labels_of(codes, self.classes_, backend)

    def _probabilities_of(self, backend: Backend, votes: Array) -> Array:
        if self.n_classes_ == 1:
            return backend.xp.ones(votes.T.shape)
        loss = Loss.LOGISTIC if self.n_classes_ == 2 else Loss.SOFTMAX
        return backend.probabilities(loss, votes / float(self.n_classes_ - 1))


class AdaBoostRegressor(Regressor, BaseAdaBoost):
    __doc__ = f"""AdaBoost.R2, with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    estimator : DecisionTreeRegressor, gpuboost's or scikit-learn's, default=None
        Read for its parameters. None is a tree of depth 3.
    loss : "linear", "square" or "exponential", default="linear"
        How a row's error, as a share of the largest, raises its chance of being drawn for the next tree.
    {_PARAMETERS_DOC}
    """

    _tree_type, _sklearn_tree_type = DecisionTreeRegressor, sklearn.tree.DecisionTreeRegressor
    _default_depth = 3
    loss: str

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: Any = None,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())

    def predict(self, X: Any) -> Array:
        """The weighted median of the trees' predictions."""
        return self._medians(self._read_like_fitted(X), self.ensemble_.n_trees)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each tree."""
        table = self._read_like_fitted(X)
        return (self._medians(table, index + 1) for index in range(self.ensemble_.n_trees))

    def _read_loss(self) -> RowLoss:
        return R2_LOSSES[check_choice("loss", self.loss, list(R2_LOSSES))]

    def _summed_trees(self) -> tuple[Ensemble, float]:
        raise TypeError(
            "AdaBoostRegressor has no SHAP values by trees, since it predicts their weighted median and not "
            "a sum. Explain each of estimators_, or pass its predict to shap.Explainer."
        )

    def _medians(self, table: Array, n_trees: int) -> Array:
        return self._predictor().weighted_medians(table, self.estimator_weights_[:n_trees])
