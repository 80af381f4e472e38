"""XGBoost's Booster: a model that can be trained a round at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuboost import prediction
from gpuboost.backends.layout import Array
from gpuboost.data.table import read_values
from gpuboost.data.targets import read_margins
from gpuboost.inspection.contributions import contributions
from gpuboost.inspection.features import FeatureView
from gpuboost.inspection.methods import Inspectable
from gpuboost.inspection.view import ModelView
from gpuboost.native.booster_files import BoosterFiles, model_of
from gpuboost.native.matrix import DMatrix
from gpuboost.prediction import Predictor
from gpuboost.training.params import check_choice
from gpuboost.training.xgb.custom import CustomMetric, CustomObjective
from gpuboost.training.xgb.dart import without_dropped
from gpuboost.training.xgb.features import names_of, read_names, types_of
from gpuboost.training.xgb.model import ALL_ROUNDS, BoostedModel
from gpuboost.training.xgb.param_names import Params, canonical
from gpuboost.training.xgb.params import BoostingParams
from gpuboost.training.xgb.setup import dataset_of
from gpuboost.training.xgb.trainer import Trainer


class Booster(Inspectable, BoosterFiles):
    """A boosted model. `train` makes one; `update` adds a round to it.

    `cache` lists the matrices that it will be scored on between updates, and `model_file` is a model to
    start from: a Booster, or a file of XGBoost's format or its bytes. `model` is all that it knows, as
    plain arrays.
    """

    def __init__(
        self, params: Params | None = None, cache: Sequence[DMatrix] | None = None, model_file: Any = None
    ) -> None:
        self._trainer = Trainer(None if model_file is None else model_of(model_file))
        self._trainer.set_params(canonical(params))
        for index, matrix in enumerate(cache or ()):
            self._trainer.watch(matrix, f"cache[{index}]")

    @classmethod
    def of(cls, model: BoostedModel) -> Self:
        return cls(model_file=model)

    @property
    def model(self) -> BoostedModel:
        return self._trainer.model

    def copy(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self), _trainer=Trainer.copy_of(self._trainer))
        return twin

    def reset(self) -> Self:
        """Release what training holds: binned rows, their scores and the device."""
        self._trainer.release()
        return self

    def set_param(self, params: Params | str, value: Any = None) -> None:
        """Change parameters for later rounds and predictions: one name and its value, or several."""
        self._trainer.set_params(canonical({params: value} if isinstance(params, str) else params))

    def update(self, dtrain: DMatrix, iteration: int = 0, fobj: CustomObjective | None = None) -> None:
        """Add a round. `fobj(margins, dtrain)` gives a gradient and a hessian in place of the objective.

        Random draws follow the number of rounds so far, so `iteration` is without effect.
        """
        self._trainer.update(dtrain, fobj)

    def boost(
        self, dtrain: DMatrix, *given: Any, iteration: int = 0, grad: Any = None, hess: Any = None
    ) -> None:
        """Add a round that follows `grad` and `hess`, which may also be the last two positional arguments."""
        derivatives = given[-2:] if len(given) >= 2 else (grad, hess)
        self._trainer.update(dtrain, lambda margins, matrix: derivatives)

    def eval_set(
        self,
        evals: Sequence[tuple[DMatrix, str]],
        iteration: int = 0,
        feval: CustomMetric | None = None,
        output_margin: bool = True,
    ) -> str:
        """The scores of each (matrix, name), as the line that XGBoost returns."""
        results = self._trainer.evaluate(evals, feval, output_margin, prediction.backend_for)
        return f"[{iteration}]" + "".join(f"\t{name}-{metric}:{score!r}" for name, metric, score in results)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] | None = ALL_ROUNDS,
        strict_shape: bool = False,
        ntree_limit: int | None = None,
    ) -> Array:
        """Predictions of all rounds, or of those in `iteration_range`, also after early stopping.

        `output_margin` gives raw scores, and `pred_leaf` each row's leaf in each tree. `strict_shape` keeps
        axes of length 1. Without `validate_features`, columns are taken by position. With `training`, dart
        leaves out the trees that the next round will drop.

        `pred_contribs` gives SHAP values, (n_rows, [n_outputs,] n_features + 1), the expected value last.
        They add up to the raw scores. `approx_contribs` credits only the splits on a row's own path instead.
        `pred_interactions` gives SHAP interaction values, which have the last axis twice.
        """
        is_explained = pred_contribs or pred_interactions
        if sum(map(bool, [output_margin, pred_leaf, pred_contribs, pred_interactions])) > 1:
            raise ValueError(
                "Ask for one kind of prediction at a time: output_margin, pred_leaf, pred_contribs or "
                "pred_interactions."
            )
        if approx_contribs and not pred_contribs:
            raise ValueError("approx_contribs applies only with pred_contribs=True.")
        dataset, trainer = dataset_of(data, "data"), self._trainer
        drops = training and BoostingParams.checked(trainer.params).drops_trees
        is_whole = not (pred_leaf or is_explained or ntree_limit or np.any(iteration_range) or drops)
        if is_whole and (result := trainer.kept_predictions(dataset, output_margin)) is not None:
            return _shaped(result, strict_shape)

        model = without_dropped(self.model) if drops else self.model
        dataset = model.conformed(dataset, "data", validate_features)
        table, margins = dataset.values, dataset.base_margins
        rounds = model.tree_rounds(iteration_range, ntree_limit)
        if is_explained:
            kind = bool(pred_interactions), bool(approx_contribs)
            values = contributions(model, table, margins, rounds, *kind)
            return values if strict_shape or values.shape[1] > 1 else values[:, 0]
        if pred_leaf:
            return prediction.leaves(model, table, rounds, strict_shape)
        finish = prediction.margins if output_margin else model.objective.predictions
        return _shaped(Predictor.of(model).predict(table, finish, rounds, margins), strict_shape)

    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] | None = ALL_ROUNDS,
        predict_type: str = "value",
        missing: float | None = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """`predict`, for a table that is not in a DMatrix. `predict_type` is "value" or "margin"."""
        model = self.model
        is_raw = check_choice("predict_type", predict_type, ["value", "margin"]) == "margin"
        table = read_values(data, "data", model.schema_for(validate_features), missing)
        margins, rounds = read_margins(base_margin, len(table)), model.tree_rounds(iteration_range)
        finish = prediction.margins if is_raw else model.objective.predictions
        return _shaped(Predictor.of(model).predict(table, finish, rounds, margins), strict_shape)

    def num_boosted_rounds(self) -> int:
        return self._trainer.n_rounds

    def num_features(self) -> int:
        return self.model.schema.n_features

    def __getitem__(self, rounds: int | slice) -> Self:
        """A model of some rounds, which keeps the base score."""
        n_rounds = self.num_boosted_rounds()
        if isinstance(rounds, slice) and (rounds.stop or 0) > n_rounds:
            raise IndexError(f"The slice ends at round {rounds.stop}, but the model has only {n_rounds}.")
        chosen = range(n_rounds)[rounds]
        chosen = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
        if len(chosen) == 0:
            raise IndexError(f"The slice {rounds} holds none of the model's {n_rounds} rounds.")
        return self.of(self.model.of_rounds(chosen))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    def attr(self, key: str) -> str | None:
        return self._trainer.attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._trainer.attributes)

    def set_attr(self, **attributes: Any) -> None:
        """Keep values, as text, with the model. None removes one."""
        self._trainer.set_attr(**attributes)

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, that scored best in early stopping."""
        return int(self._best("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, index: int) -> None:
        self.set_attr(best_iteration=index)

    @property
    def best_score(self) -> float:
        return float(self._best("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @property
    def best_ntree_limit(self) -> int:
        """The `ntree_limit` that ends with `best_iteration`."""
        return (self.best_iteration + 1) * self.model.num_parallel_tree

    @property
    def feature_names(self) -> list[str] | None:
        return names_of(self.model.schema)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        model = self.model
        schema = model.schema._replace(feature_names=read_names(names, model.schema.n_features))
        self._become(replace(model, schema=schema))

    @property
    def feature_types(self) -> list[str] | None:
        return types_of(self.model.schema)

    def _view(self) -> ModelView:
        model = self.model
        return ModelView(model.learned, FeatureView(model.schema), model.num_parallel_tree)

    def _best(self, key: str) -> str:
        if (text := self.attr(key)) is None:
            raise AttributeError("best_iteration and best_score exist only after early stopping.")
        return text


def _shaped(result: Array, strict_shape: bool) -> Array:
    return result.reshape(len(result), -1) if strict_shape else result
