"""An XGB estimator's way to and from XGBoost's model files."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.estimators.persistence import checked_classes, count_classes
from gpuboost.io.checks import reading
from gpuboost.io.files import AnyPath, ModelFile
from gpuboost.io.pickles import default_arguments
from gpuboost.io.xgboost import files
from gpuboost.native.booster import Booster
from gpuboost.training.config import warn
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.param_names import ALIASES


class XGBFiles:
    def save_model(self: Any, fname: AnyPath, *, categories: str = "values") -> None:
        """As `Booster.save_model`. The file also keeps `classes_` and `evals_result_` for `load_model`."""
        model, classes = self._model, vars(self).get("classes_")
        if classes is not None and classes.tolist() != list(range(len(classes))):
            warn(
                model.params,
                f"XGBoost's labels are 0 to {len(classes) - 1}, so it will predict places in classes_. "
                "gpuboost itself reads the labels back.",
            )
        model = files.with_estimator_note(replace(model, classes=classes), _kind(self), self.evals_result_)
        files.write_model(model, fname, categories)

    def load_model(self: Any, fname: ModelFile) -> None:
        """Become the model in a file of XGBoost's format, or in its bytes.

        The objective and the booster become the model's. So does any parameter that you have not set, if the
        file has it.
        """
        model, kind, evals_result = files.split_estimator_note(files.read_model(fname))
        unloaded = self._without_params_of_file()
        settings = unloaded._settings()
        if kind not in (None, _kind(self)) and _kind(self):
            raise TypeError(f"The file holds a {kind}, which {type(self).__name__} is not.")
        fitted = self._classes_of(model) if is_classifier(self) else {}
        own = {
            name: settings[name] for name in ("device", "n_jobs", "verbosity", "missing") if name in settings
        }
        missing = own.get("missing", model.params.get("missing", model.schema.missing))
        schema = model.schema._replace(owner=type(self).__name__, missing=missing)
        unloaded._take_params_of(model)
        vars(self).pop("kwargs", None)
        vars(self).update(vars(unloaded))
        self.objective = self.objective if callable(self.objective) else model.objective.name
        self.booster = model.params.get("booster")
        self._adopt(replace(model, schema=schema, params={**model.params, **own}), evals_result, "cpu")
        self.__dict__.update(fitted)

    def _classes_of(self: Any, model: BoostedModel) -> dict[str, Any]:
        booster, objective = Booster.of(model), model.objective.name
        with reading("the model"):
            known = np.arange(count_classes(booster)) if model.classes is None else model.classes
            classes = checked_classes(known, booster)
        if not objective.startswith(("binary:", "multi:", "reg:logistic")) and not callable(self.objective):
            raise TypeError(f"The file's objective is {objective!r}, which is not a classifier's.")
        return {"classes_": classes, "n_classes_": len(classes)}

    def _sizes_of(self, model: BoostedModel) -> dict[str, Any]:
        return {"n_estimators": model.n_rounds}

    def _take_params_of(self: Any, model: BoostedModel) -> None:
        """So that another fit makes the same kind of model."""
        given = {name for name, value in self.get_params(deep=False).items() if _is_given(value)}
        kept = {ALIASES.get(name, name) for name in given} - {*files.OF_THE_MODEL}
        of_labels = {"num_target", "num_class"} if is_classifier(self) else {"num_target"}
        found = {**model.params, **self._sizes_of(model)}
        names = found.keys() - kept - of_labels - {"objective", "booster"}
        self._from_file = {name: found[name] for name in sorted(names) if found[name] is not None}
        self.set_params(**self._from_file)

    def _without_params_of_file(self: Any) -> Any:
        """A copy in which what an earlier `load_model` set, and no one has changed since, is unset again."""
        twin, now = copy.copy(self), self.get_params(deep=False)
        kwargs, defaults = dict(vars(twin).pop("kwargs", {})), default_arguments(type(self))
        for name, value in vars(self).get("_from_file", {}).items():
            if repr(now.get(name)) == repr(value) and kwargs.pop(name, None) is None:
                setattr(twin, name, defaults.get(name))
        return twin.set_params(**kwargs)


def _kind(estimator: Any) -> str | None:
    is_ranker = estimator._defaults.get("objective", "").startswith("rank:")
    return "ranker" if is_ranker else estimator.__sklearn_tags__().estimator_type


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and np.isnan(value))
