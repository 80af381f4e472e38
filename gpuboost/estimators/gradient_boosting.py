"""scikit-learn's gradient boosting."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.data.new_categories import extended_by_input
from gpuboost.data.reading import Targets, class_labels, read_dense_dataset
from gpuboost.data.table import Schema
from gpuboost.data.targets import check_magnitudes, read_numbers
from gpuboost.estimators import persistence
from gpuboost.estimators.base import Classifier, Estimator, HasMembers, Regressor, labels_of
from gpuboost.estimators.tree import TREE_PARAMETERS_DOC, DecisionTreeRegressor
from gpuboost.model.structure import as_shares, impurity_decreases
from gpuboost.prediction import Finish
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.gbdt import GbdtTrainer, Progress, read_gbdt_params, split_validation
from gpuboost.training.cart.losses import BoostingLoss, choose_loss
from gpuboost.training.params import check_flag, check_number, check_tree_count
from gpuboost.training.progress import progress_bar
from gpuboost.training.randomness import read_fresh_seed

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


class GradientBoosting(HasMembers, Estimator):
    _family = persistence.GRADIENT_BOOSTING
    loss: str
    warm_start: bool
    verbose: int
    random_state: Any
    classes_: np.ndarray
    max_features_: int
    _loss_name: str
    _member_params: dict[str, Any]
    _starts_from_zero: bool
    _progress: Progress
    _members: np.ndarray | None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, monitor: Callable[..., Any] | None = None
    ) -> Self:
        """Boost on X, (n_rows, n_features), and y, (n_rows,).

        `monitor(round, model, {})` is given the model so far after each round. A true result ends the fit.
        """
        is_resumed = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        earlier = self._progress if is_resumed else None
        schema = extended_by_input(self._schema, X) if earlier else None
        n_earlier = earlier.ensemble.n_rounds if earlier else 0
        params = read_gbdt_params(vars(self), n_earlier)
        if not params.patience and monitor is None:
            check_tree_count("n_estimators", params.n_rounds)
        seed = earlier.seed if earlier else read_fresh_seed(self.random_state)

        def split(rows: Dataset) -> tuple[Dataset, Dataset | None]:
            return (
                split_validation(rows, seed, params.validation_fraction) if params.patience else (rows, None)
            )

        # No row's label may order the categories that it is scored by, and any row may be out of the bag.
        part = None if params.subsample < 1 else lambda whole: split(_weighted_rows(whole))[0]
        read_labels = class_labels if is_classifier(self) else _one_target
        dataset = _weighted_rows(
            read_dense_dataset(X, y, sample_weight, read_labels, schema, ranking_part=part)
        )
        classes = dataset.classes[0] if dataset.classes else None
        if earlier and classes is not None and classes.tolist() != self.classes_.tolist():
            raise ValueError("warm_start needs the same classes in y as the last fit had.")
        if earlier and classes is not None and self.loss != self._loss_name:
            raise ValueError("warm_start cannot change a classifier's loss: the scores mean other odds.")
        if monitor is not None and not callable(monitor):
            raise ValueError(f"monitor must be callable or None, got {monitor!r}.")
        if not isinstance(self.verbose, bool | np.bool_):
            check_number("verbose", self.verbose, "[0, inf)")

        loss = choose_loss(self.loss, None if classes is None else len(classes), vars(self).get("alpha"))
        training, validation = split(dataset)
        tree_params = self._tree_params()
        settings = read_settings(tree_params, training.values.shape, 1, ())

        schema = schema or self._schema_of(dataset.table)
        fitted = {
            "_loss": loss,
            "_loss_name": self.loss,
            "_member_params": tree_params,
            "_starts_from_zero": self._starts_from_zero if earlier else params.starts_from_zero,
            "max_features_": settings.max_features,
        } | ({} if classes is None else {"classes_": classes, "n_classes_": len(classes)})

        # A function, so that its device memory is let go before the backend returns what is free.
        def boost(backend: Backend, advance: Callable[..., None]) -> Progress:
            trainer = GbdtTrainer(backend, training, validation, loss, settings, params, seed, earlier)
            for n_added in trainer.batches(monitor is not None, bool(self.verbose)):
                advance(n_added, loss=trainer.last_loss)
                if monitor is not None:
                    so_far = copy.copy(self)._adopt(trainer.progress(), schema, backend.name, fitted)
                    if monitor(so_far.n_estimators_ - 1, so_far, {}):
                        break
            return trainer.progress()

        with (
            self._training_backend(dataset.values) as backend,
            progress_bar(params.n_rounds - n_earlier, "round", self.verbose) as advance,
        ):
            progress = boost(backend, advance)
        return self._adopt(progress, schema, backend.name, fitted)

    @property
    def estimators_(self) -> np.ndarray:
        """The trees, (n_estimators_, n_trees_per_iteration_). Their values lack the learning rate."""
        self._check_fitted()
        if self._members is None:
            trees = replace(self.ensemble_, base_scores=np.zeros(1), value=self._progress.steps[:, None])
            members = np.empty(trees.n_trees, object)
            for i in range(trees.n_trees):
                members[i] = DecisionTreeRegressor(**self._member_params).holding(
                    trees.trees(i, i + 1), self._schema, self.device_, [], self.max_features_
                )
            self._members = members.reshape(self.n_estimators_, -1)
        return self._members

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in the gradients' variance, over all trees."""
        self._check_fitted()
        return as_shares(impurity_decreases(self.ensemble_).sum(axis=0))

    def apply(self, X: Any) -> Array:
        """Each row's leaf in each tree, (n_rows, n_estimators_); a classifier has a third axis, by output."""
        leaves = self._leaves(X)
        shape = (len(leaves), self.n_estimators_, self.ensemble_.trees_per_round)
        return leaves.reshape(shape) if is_classifier(self) else leaves

    def _learning_log(self) -> dict[str, Any]:
        scores = {"train": self.train_score_, "out of bag": vars(self).get("oob_scores_")}
        return {name: {self._loss_name: each} for name, each in scores.items() if each is not None}

    def _tree_params(self) -> dict[str, Any]:
        shared = (vars(self).keys() & DecisionTreeRegressor._get_param_names()) - {"random_state"}
        params = {name: getattr(self, name) for name in shared}
        if isinstance(params["criterion"], str) and params["criterion"] == "deprecated":
            params["criterion"] = "squared_error"
        if (
            is_classifier(self)
            and isinstance(params["max_features"], str)
            and params["max_features"] == "auto"
        ):
            params["max_features"] = "sqrt"  # a regression tree would read it as all features
        return params

    def _adopt(self, progress: Progress, schema: Schema, device: str, fitted: dict[str, Any]) -> Self:
        self._mark_fitted(schema, device)
        self.__dict__.update(fitted)
        self._progress, self.ensemble_, self._members = progress, progress.ensemble, None
        self.n_estimators_, self.n_trees_per_iteration_ = self.ensemble_.n_rounds, self.ensemble_.n_outputs
        self.train_score_, out_of_bag, improvements = progress.history.T.copy()
        for name in ("oob_scores_", "oob_improvement_", "oob_score_"):
            self.__dict__.pop(name, None)
        if not np.isnan(out_of_bag).all():
            self.oob_scores_, self.oob_improvement_ = np.nan_to_num(out_of_bag), np.nan_to_num(improvements)
            self.oob_score_ = float(self.oob_scores_[-1])
        return self

    def _final(self, X: Any, finish: Finish) -> Array:
        table = self._read_like_fitted(X)
        return self._predictor().predict(table, finish, range(self.n_estimators_))

    def _staged(self, X: Any, finish: Finish) -> Iterator[Array]:
        table = self._read_like_fitted(X)
        yield from self._predictor().staged(table, finish, [1.0] * self.n_estimators_)


def _one_target(y: Any, n_rows: int, name: str) -> Targets:
    return read_numbers(y, n_rows, name), ()


def _weighted_rows(dataset: Dataset) -> Dataset:
    dataset = dataset.without_weightless_rows()
    check_magnitudes(dataset.labels, dataset.weights)
    if dataset.classes and dataset.labels.min() == dataset.labels.max():
        raise ValueError("sample_weight leaves only one class in y; a classifier needs at least two.")
    # Weights of 1 become none, so that weights of 0 and 1 give the very model of the remaining rows.
    are_ones = dataset.weights is not None and (dataset.weights == 1).all()
    return replace(dataset, weights=None) if are_ones else dataset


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
