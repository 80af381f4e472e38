"""scikit-learn's AdaBoost."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import sklearn.tree
from sklearn.base import MetaEstimatorMixin, clone

from gpuboost.backends import Backend
from gpuboost.backends.adaboost import RowLoss
from gpuboost.backends.layout import Array, Loss
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import check_magnitudes, read_class_weights
from gpuboost.estimators import persistence
from gpuboost.estimators.base import Classifier, Estimator, HasMembers, Regressor, labels_of
from gpuboost.estimators.tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from gpuboost.inspection.view import ModelView
from gpuboost.model import Ensemble
from gpuboost.model.structure import as_shares, impurity_decreases
from gpuboost.prediction import Finish, Predictor
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.adaboost import R2_LOSSES, AdaBoostParams, boost
from gpuboost.training.params import check_choice, check_number, check_tree_count
from gpuboost.training.progress import progress_bar
from gpuboost.training.randomness import read_fresh_seed

_PARAMETERS_DOC = """n_estimators : int, default=50
        The most trees. Boosting ends early at a tree that is perfect, or too poor to help.
    learning_rate : float, default=1
        Multiplies each tree's weight, and so how far it shifts the weights of the rows.
    random_state, max_bins, n_jobs, device : default=None, 255, None and "auto"
        As for a decision tree. Left at its default, each takes the value in `estimator`.
    verbose : bool or int, default=0
        Show a progress bar."""


# Both the ensemble and its tree have these. The ensemble's value counts, unless it is this default.
_SHARED_DEFAULTS = {"random_state": None, "max_bins": 255, "n_jobs": None, "device": "auto"}


class BaseAdaBoost(HasMembers, MetaEstimatorMixin, Estimator, ABC):
    _family = persistence.ADABOOST
    _tree_type: ClassVar[type[DecisionTree]]
    _sklearn_tree_type: ClassVar[type]
    _default_depth: ClassVar[int]
    estimator: Any
    n_estimators: int
    learning_rate: float
    verbose: int
    ensemble_: Ensemble
    _members: list[DecisionTree] | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost trees on X, (n_rows, n_features), and y, (n_rows,)."""
        tree = self._read_tree()
        n_rounds = check_number("n_estimators", self.n_estimators, "[1, inf)", Integral)
        check_tree_count("n_estimators", n_rounds)
        learning_rate = check_number("learning_rate", self.learning_rate, "(0, 1e100]")
        dataset = tree._read_dataset(X, y, sample_weight)
        if dataset.n_targets > 1:
            raise ValueError(
                f"y should be a 1d array, but has {dataset.n_targets} columns. AdaBoost fits one target."
            )
        dataset = _without_absent_classes(dataset.without_weightless_rows())
        settings = read_settings(vars(tree), dataset.values.shape, 1, dataset.n_classes)
        seed, loss = read_fresh_seed(tree.random_state), self._read_loss()
        params = AdaBoostParams(n_rounds, learning_rate, loss, _class_weights(dataset, tree), seed)

        batches = []
        with (
            tree._training_backend(dataset.values) as backend,
            progress_bar(n_rounds, "tree", self.verbose) as advance,
        ):
            for batch in boost(backend, dataset, settings, params):
                batches.append(batch)
                advance(len(batch.errors), error=batch.errors[-1])

        trees, weights, errors = zip(*batches, strict=True)
        unused = (0, n_rounds - sum(map(len, weights)))
        self._mark_fitted(self._schema_of(dataset.table), backend.name)
        self.estimator_, self._classes = tree, list(dataset.classes)
        self.estimator_weights_ = np.pad(np.concatenate(weights), unused)
        self.estimator_errors_ = np.pad(np.concatenate(errors), unused, constant_values=1.0)
        self._max_features, self._members = settings.max_features, None
        self._adopt(Ensemble.joined(trees))
        return self

    @abstractmethod
    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each tree."""

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each tree."""
        for predictions in self.staged_predict(X):
            # `score` asks its estimator for nothing but predictions.
            stage = SimpleNamespace(predict=lambda X, predictions=predictions: predictions)
            yield type(self).score(stage, X, y, sample_weight)

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The fitted trees, in order. After an early stop there are fewer than `n_estimators`."""
        self._check_fitted()
        if self._members is None:
            trees = self._grown_trees()
            self._members = [
                clone(self.estimator_).holding(
                    trees.trees(i, i + 1), self._schema, self.device_, self._classes, self._max_features
                )
                for i in range(trees.n_trees)
            ]
        return self._members

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of a tree's fall in impurity, averaged with the weights of the trees."""
        self._check_fitted()
        weights = self._tree_weights()
        by_tree = as_shares(impurity_decreases(self.ensemble_))
        return np.average(by_tree, axis=0, weights=weights if weights.any() else None)

    @abstractmethod
    def _read_loss(self) -> RowLoss:
        """That which the parameters name."""

    def _adopt(self, trees: Ensemble) -> None:
        self.ensemble_ = trees

    def _grown_trees(self) -> Ensemble:
        """The trees that `_adopt` was given."""
        return self.ensemble_

    def _view(self) -> ModelView:
        view = super()._view()
        return replace(view, criterion=vars(self.estimator_)["criterion"], shares=self._grown_trees().value)

    def _learning_log(self) -> dict[str, Any]:
        return {"each tree": {"weighted error": self.estimator_errors_[: self.ensemble_.n_trees]}}

    def _tree_weights(self) -> np.ndarray:
        return self.estimator_weights_[: self.ensemble_.n_trees]

    def _predictor(self) -> Predictor:
        tree = self._read_tree()
        return Predictor(self.ensemble_, tree.device, tree._checked_n_jobs())

    def _read_tree(self) -> DecisionTree:
        """A new, unfitted tree with the parameters that every round uses."""
        if self.estimator is None:
            params = {"max_depth": self._default_depth}
        elif type(self.estimator) is self._tree_type:
            params = self.estimator.get_params()
        elif type(self.estimator) is self._sklearn_tree_type:
            params = self._read_sklearn_parameters()
        else:  # a subclass too, since its own `fit` would never run
            raise TypeError(
                f"estimator must be None or a {self._tree_type.__name__}, gpuboost's or scikit-learn's, got "
                f"{self.estimator!r}. To boost anything else, use sklearn.ensemble.{type(self).__name__}."
            )
        own = {
            name: value for name, usual in _SHARED_DEFAULTS.items() if (value := vars(self)[name]) != usual
        }
        return self._tree_type(**params | own)

    def _read_sklearn_parameters(self) -> dict[str, Any]:
        given, defaults = self.estimator.get_params(), self._sklearn_tree_type().get_params()
        for name in sorted(given.keys() - self._tree_type._get_param_names()):
            value = given.pop(name)
            if not np.array_equal(value, defaults[name]):
                raise ValueError(f"estimator has {name}={value!r}, which gpuboost's trees do not support.")
        return given


def _without_absent_classes(dataset: Dataset) -> Dataset:
    """The number of classes enters every tree's weight, so one whose rows were all dropped must go too."""
    if not dataset.classes or dataset.weights is None:
        return dataset
    codes = dataset.labels.astype(np.intp)
    is_present = np.bincount(codes[:, 0], minlength=dataset.n_classes[0]) > 0
    return replace(
        dataset, labels=(np.cumsum(is_present) - 1.0)[codes], classes=[dataset.classes[0][is_present]]
    )


def _class_weights(dataset: Dataset, tree: DecisionTree) -> np.ndarray | None:
    if (rule := vars(tree).get("class_weight")) is None:
        return None
    # "balanced" counts rows. Balancing each round's weights would undo part of the boosting.
    weights = read_class_weights(rule, dataset.labels, dataset.classes)
    check_magnitudes(dataset.labels, weights)
    return weights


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
