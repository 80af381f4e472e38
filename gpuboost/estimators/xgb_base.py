"""What the XGB estimators share: a Booster, and the way from `fit` to the Trainer."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from gpuboost import prediction
from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.new_categories import extended_by_input
from gpuboost.data.reading import Targets, numeric_labels, read_dataset
from gpuboost.data.table import Schema, Table, read_table
from gpuboost.data.targets import read_known_classes, read_margins
from gpuboost.estimators import persistence
from gpuboost.estimators.xgb_files import XGBFiles
from gpuboost.estimators.xgb_fit import (
    Arguments,
    EvalPairs,
    Verbose,
    are_same,
    as_metric,
    as_objective,
    read_eval_sets,
    split_off,
    temporary,
)
from gpuboost.estimators.xgb_params import XGBParameters, functions_in
from gpuboost.inspection.contributions import contributions
from gpuboost.inspection.importances import importance_shares
from gpuboost.inspection.view import ModelView
from gpuboost.model import Ensemble
from gpuboost.model.linear import LinearModel
from gpuboost.native.booster import Booster
from gpuboost.native.callbacks import EarlyStopping, EvalsLog
from gpuboost.native.training import read_options, with_functions
from gpuboost.prediction import Predictor
from gpuboost.training.randomness import read_seed
from gpuboost.training.xgb.features import with_all_codes
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.trainer import Trainer

# Older versions of XGBoost took these in `fit`.
_ALSO_IN_FIT = ("eval_metric", "early_stopping_rounds", "callbacks", "feature_weights")


class XGBModel(XGBFiles, XGBParameters):
    __doc__ = f"""Gradient boosting with XGBoost's parameters.

    {XGBParameters.__doc__}
    Attributes
    ----------
    ensemble_ : gpuboost.model.Ensemble
        The trees, as NumPy arrays.
    coef_, intercept_ : ndarray
        The weights of booster="gblinear", and the raw score of a row of zeros. Trees have their base score.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    evals_result_ : dict
        Each round's scores, by eval set and metric.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X was a data frame with text column names.
    """

    _family = persistence.XGB
    _trainer_type = Trainer
    importance_type: str | None
    _hardware: tuple[str | None, int | None]  # the device and n_jobs that the Booster knows of

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: EvalPairs = None,
        verbose: Verbose = "scores",
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        **for_this_fit: Any,
    ) -> Self:
        """Train on X, (n_rows, n_features), and y, (n_rows,) or (n_rows, n_targets).

        `eval_set` is a list of (X, y) pairs to score after each round. By default their scores are printed.
        `verbose=True` adds a progress bar, a number also prints only every so many rounds, and False shows
        nothing. `base_margin` gives raw scores to start from, and `xgb_model` a model to continue.
        `eval_metric`, `early_stopping_rounds`, `callbacks` and `feature_weights` may be given here too.
        """
        lists = {
            "sample_weight_eval_set": sample_weight_eval_set,
            "base_margin_eval_set": base_margin_eval_set,
        }
        given = (X, y, sample_weight, base_margin)
        return self._fit(given, read_eval_sets(eval_set, lists), verbose, xgb_model, for_this_fit)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
        ntree_limit: int | None = None,
    ) -> Array:
        """Each row's prediction, or with `output_margin` its raw scores.

        It uses the rounds in `iteration_range`; by default all, or after early stopping those up to the best.
        """
        finish = prediction.margins if output_margin else self._finish_prediction
        return self._predict(
            X, finish, validate_features, base_margin, self._rounds(iteration_range, ntree_limit)
        )

    def apply(
        self, X: Any, iteration_range: tuple[int, int] | None = None, *, ntree_limit: int | None = None
    ) -> Array:
        """Each row's leaf in each tree, (n_rows, n_trees)."""
        rounds = self._rounds(iteration_range, ntree_limit)
        return prediction.leaves(self._model, self._read(X).values, rounds)

    def get_booster(self) -> Booster:
        self._check_fitted()
        return self._Booster

    def evals_result(self) -> EvalsLog:
        """Each round's scores, as `{"validation_0": {"logloss": [...]}}`."""
        self._check_fitted()
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, that scored best. Predictions use the trees up to it."""
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def best_ntree_limit(self) -> int:
        return self.get_booster().best_ntree_limit

    @property
    def ensemble_(self) -> Ensemble:
        if not isinstance(learned := self.get_booster().model.learned, Ensemble):
            raise AttributeError("booster='gblinear' has no trees. See coef_ and intercept_.")
        return learned

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the scores of `importance_type`."""
        return importance_shares(self._view(), self.importance_type)

    @property
    def coef_(self) -> np.ndarray:
        if not isinstance(learned := self.get_booster().model.learned, LinearModel):
            raise AttributeError("coef_ exists only for booster='gblinear'.")
        return (learned.weights[0] if learned.n_outputs == 1 else learned.weights).copy()

    @property
    def intercept_(self) -> np.ndarray:
        model = self.get_booster().model
        if isinstance(model.learned, LinearModel):
            return model.learned.base_scores + model.learned.bias
        return np.array(model.objective.given_base_score(model.learned.base_scores))

    @property
    def _schema(self) -> Schema:  # type: ignore[override]
        return self._Booster.model.schema

    @property
    def _model(self) -> BoostedModel:
        """The Booster's, on the device and threads that the estimator's parameters name now."""
        booster, now = self.get_booster(), (self.device, self.n_jobs)
        if now != self._hardware:
            booster.set_param({"device": self.device or "auto", "n_jobs": self.n_jobs or 0})
            self._hardware = now
        return booster.model

    def _view(self) -> ModelView:
        return self.get_booster()._view()

    def _learning_log(self) -> EvalsLog:
        return self.evals_result_

    def _read_labels(self, y: Any, n_rows: int, name: str, earlier: Any) -> Targets:
        return numeric_labels(y, n_rows, name)

    def _settings_for(self, settings: dict[str, Any], classes: np.ndarray | None) -> dict[str, Any]:
        return settings

    def _finish_prediction(self, backend: Backend, scores: Array) -> Array:
        return self._model.objective.predictions(backend, scores)

    def _fit(
        self,
        given: Arguments,
        eval_sets: Sequence[Arguments],
        verbose: Verbose,
        xgb_model: Any,
        for_this_fit: Mapping[str, Any],
    ) -> Self:
        if unknown := for_this_fit.keys() - _ALSO_IN_FIT:
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        setter = copy.copy(self)
        setter.__dict__.update({name: value for name, value in for_this_fit.items() if value is not None})
        settings, callbacks = setter._settings(), setter.callbacks
        stops_early = settings.get("early_stopping_rounds") or any(
            isinstance(callback, EarlyStopping) for callback in callbacks or ()
        )
        if stops_early and not eval_sets and self.validation_fraction is None:
            raise ValueError(
                "early_stopping_rounds needs an eval_set: pass eval_set=[(X_valid, y_valid)] to fit, or "
                "set validation_fraction."
            )
        dtrain, watched, classes = self._matrices(given, eval_sets, settings, xgb_model)
        evals = [(matrix, f"validation_{index}") for index, matrix in enumerate(watched)]
        settings = {"device": "auto"} | self._settings_for(
            settings, classes
        )  # not that of a model to continue

        functions = functions_in(setter.eval_metric)
        objective = as_objective(self.objective, dtrain._has_weights) if callable(self.objective) else None
        options = read_options(
            settings,
            verbose=bool(eval_sets) if verbose in ("scores", True) else verbose,  # a hold-out is quiet
            callbacks=callbacks,
            shows_bar=verbose != "scores" and bool(verbose),
        )
        options = with_functions(options, objective, as_metric(functions))
        booster = Booster(settings, model_file=xgb_model)
        booster._trainer.classes = classes  # now, so that checkpoints have them too
        booster, log = self._trainer_type.train(booster, dtrain, evals, options)

        schema = booster.model.schema._replace(owner=type(self).__name__)
        self._adopt(replace(booster.model, schema=schema, classes=classes), log, booster._trainer.device_name)
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def _matrices(
        self, given: Arguments, eval_sets: Sequence[Arguments], settings: dict[str, Any], earlier: Any
    ) -> tuple[Any, list[Any], np.ndarray | None]:
        """The matrix to train on, those to watch, and a classifier's classes."""
        known = None
        if earlier is not None:
            fitted = Booster(model_file=earlier).model.schema
            known = with_all_codes(extended_by_input(fitted, given[0], settings.get("missing")))
        whole = read_dataset(
            *given,
            read_labels=partial(self._read_labels, earlier=earlier),
            schema=known,
            missing=settings.get("missing"),
            feature_types=self.feature_types,
        )
        classes = whole.classes[0] if whole.classes else None

        def read_labels(y: Any, n_rows: int, name: str) -> Targets:
            if classes is None or whole.n_targets > 1:
                return numeric_labels(y, n_rows, name)
            return read_known_classes(y, n_rows, classes, name), [classes]

        schema = known._replace(owner=type(self).__name__) if known else self._schema_of(whole.table)
        dtrain, read = temporary(whole), partial(read_dataset, read_labels=read_labels, schema=schema)
        watched = [
            dtrain if are_same(each, given) else temporary(read(*each, whose=f" of eval_set[{index}]"))
            for index, each in enumerate(eval_sets)
        ]
        if self.validation_fraction is not None:
            seed = read_seed(settings.get("random_state"))
            dtrain, held = map(temporary, split_off(whole, self.validation_fraction, seed))
            watched.append(held)
        return dtrain, watched, classes

    def _adopt(self, model: BoostedModel, log: EvalsLog, device: str) -> None:
        """Become the estimator of a model that was trained with its parameters."""
        self.n_features_in_, self.device_ = model.schema.n_features, device
        self._Booster, self.evals_result_, self._hardware = Booster.of(model), log, (self.device, self.n_jobs)

    def _read(self, X: Any, validate_features: bool = True) -> Table:
        schema = self._model.schema_for(validate_features)
        return read_table(X, schema=schema, keeps_columns=True, may_be_empty=True)

    def _rounds(self, iteration_range: tuple[int, int] | None, ntree_limit: int | None = None) -> range:
        model = self._model
        rounds = model.tree_rounds(iteration_range, ntree_limit)
        best = model.attributes.get("best_iteration")
        has_stop = ntree_limit or (iteration_range is not None and iteration_range[1])
        if best is None or has_stop or isinstance(model.learned, LinearModel):
            return rounds
        return range(rounds.start, min(rounds.stop, (int(best) + 1) * model.num_parallel_tree))

    def _contributions(self, table: Array, has_pairs: bool) -> Array:
        return contributions(self._model, table, None, self._rounds(None), has_pairs)

    def _predict(
        self, X: Any, finish: prediction.Finish, validate_features: bool, base_margin: Any, rounds: range
    ) -> Array:
        table = self._read(X, validate_features).values
        return Predictor.of(self._model).predict(table, finish, rounds, read_margins(base_margin, len(table)))
