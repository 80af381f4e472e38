"""What the gradient boosting classifier and regressor share: fitting, and the model round by round."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.supervision import Supervision
from gpuboost.data.table import Schema
from gpuboost.data.targets import check_magnitudes, read_classes, read_numbers, read_weights
from gpuboost.data.training import read_dense_table, with_ranked_categories, without_blank_lines
from gpuboost.estimators import persistence
from gpuboost.estimators.base import Estimator, HasMembers
from gpuboost.estimators.cart_base import without_weightless_rows
from gpuboost.estimators.tree import DecisionTreeRegressor
from gpuboost.model.structure import as_shares, impurity_decreases
from gpuboost.prediction import Finish
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.gbdt import Booster, Progress, choose_loss, read_schedule
from gpuboost.training.cart.gbdt.rows import LabelledRows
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
        X, y, sample_weight = without_blank_lines(X, y, sample_weight)
        table = read_dense_table(X, self._schema if earlier else None)
        n_rows = len(table.values)
        weights = read_weights(sample_weight, n_rows)
        classes, labels = read_classes(y, n_rows) if is_classifier(self) else (None, read_numbers(y, n_rows))
        supervision = Supervision(labels[:, None], [] if classes is None else [classes], weights)
        table = table if earlier else with_ranked_categories(table, supervision)
        rows = _weighted_rows(table.values, supervision)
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
        schedule = read_schedule(vars(self), n_earlier)
        seed = earlier.seed if earlier else read_fresh_seed(self.random_state)
        parts = (
            rows.split(seed, schedule.validation_fraction, classes is not None)
            if schedule.patience
            else (rows, None)
        )
        tree_params = self._tree_params()
        settings = read_settings(tree_params, parts[0].table.shape, 1, ())

        schema = self._schema if earlier else self._schema_of(table)
        fitted = {
            "_loss": loss,
            "_loss_name": self.loss,
            "_member_params": tree_params,
            "_starts_from_zero": self._starts_from_zero if earlier else schedule.starts_from_zero,
            "max_features_": settings.max_features,
        } | ({} if classes is None else {"classes_": classes, "n_classes_": len(classes)})

        # A function, so that its device memory is let go before the backend returns what is free.
        def boost(backend: Backend, advance: Callable[..., None]) -> Progress:
            booster = Booster(backend, loss, (settings, schedule), parts, seed, earlier)
            for n_added in booster.batches(monitor is not None, bool(self.verbose)):
                advance(n_added, loss=booster.last_loss)
                if monitor is not None:
                    so_far = copy.copy(self)._adopt(booster.progress(), schema, backend.name, fitted)
                    if monitor(so_far.n_estimators_ - 1, so_far, {}):
                        break
            return booster.progress()

        with (
            self._training_backend(rows.table) as backend,
            progress_bar(schedule.n_rounds - n_earlier, "round", self.verbose) as advance,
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

    def _staged(self, X: Any, finish: Finish) -> Iterator[Array]:
        table = self._read_like_fitted(X)
        yield from self._predictor().staged(table, finish, [1.0] * self.n_estimators_)


def _weighted_rows(table: Array, supervision: Supervision) -> LabelledRows:
    table, (columns, classes, weights) = without_weightless_rows(table, supervision)
    labels = columns[:, 0]
    check_magnitudes(labels, weights)
    if classes and labels.min() == labels.max():
        raise ValueError("sample_weight leaves only one class in y; a classifier needs at least two.")
    # Weights of 1 become none, so that weights of 0 and 1 give the very model of the remaining rows.
    return LabelledRows(table, labels, None if weights is None or (weights == 1).all() else weights)
