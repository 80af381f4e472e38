"""What the gradient boosting classifier and regressor share: fitting, and the model round by round."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.data.reading import Targets, class_labels, read_dense_dataset
from gpuboost.data.table import Schema
from gpuboost.data.targets import check_magnitudes, read_numbers
from gpuboost.estimators import persistence
from gpuboost.estimators.base import Estimator, HasMembers
from gpuboost.estimators.tree import DecisionTreeRegressor
from gpuboost.model.structure import as_shares, impurity_decreases
from gpuboost.prediction import Finish
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.gbdt import GbdtTrainer, Progress, read_gbdt_params, split_validation
from gpuboost.training.cart.losses import choose_loss
from gpuboost.training.params import check_flag, check_number
from gpuboost.training.progress import progress_bar
from gpuboost.training.randomness import read_fresh_seed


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
        schema = self._schema if earlier else None
        read_labels = class_labels if is_classifier(self) else _one_target
        dataset = _weighted_rows(
            read_dense_dataset(X, y, sample_weight, read_labels, schema, ranks_categories=True)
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
        n_earlier = earlier.ensemble.n_rounds if earlier else 0
        params = read_gbdt_params(vars(self), n_earlier)
        seed = earlier.seed if earlier else read_fresh_seed(self.random_state)
        training, validation = (
            split_validation(dataset, seed, params.validation_fraction)
            if params.patience
            else (dataset, None)
        )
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
        return leaves.reshape(len(leaves), self.n_estimators_, -1) if is_classifier(self) else leaves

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
