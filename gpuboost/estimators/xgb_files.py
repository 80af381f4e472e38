"""An XGB estimator's way to and from XGBoost's model files."""

import copy
import json
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.estimators.persistence import checked_classes, count_classes
from gpuboost.io.checks import of_type, reading
from gpuboost.io.files import AnyPath
from gpuboost.io.pickles import default_arguments
from gpuboost.io.xgboost.files import ModelFile, as_attribute, from_attribute, read_model, write_model
from gpuboost.native.booster import Booster
from gpuboost.native.booster_files import OF_THE_MODEL
from gpuboost.training.config import warn
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.parameters import ALIASES

_NOTE = "scikit_learn"  # the attribute in which XGBoost's estimators name their type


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
        fitted = as_attribute({"evals_result": self.evals_result_})
        note = json.dumps({"_estimator_type": _kind(self), "gpuboost": fitted})
        write_model(
            replace(model, attributes={**model.attributes, _NOTE: note}, classes=classes), fname, categories
        )

    def load_model(self: Any, fname: ModelFile) -> None:
        """Become the model in a file of XGBoost's format, or in its bytes.

        The objective and the booster become the model's. So does any parameter that you have not set, if the
        file has it.
        """
        model, unloaded = read_model(fname), self._without_params_of_file()
        settings, note = unloaded._settings(), _read_note(model)
        if note.get("type") not in (None, _kind(self)) and _kind(self):
            raise TypeError(f"The file holds a {note['type']}, which {type(self).__name__} is not.")
        fitted = {}
        if is_classifier(self):
            booster = Booster.of(model)
            with reading("the model"):
                known = np.arange(count_classes(booster)) if model.classes is None else model.classes
                classes = checked_classes(known, booster)
            fitted = {"classes_": classes, "n_classes_": len(classes)}
            if not model.objective.name.startswith(("binary:", "multi:", "reg:logistic")) and not callable(
                self.objective
            ):
                raise TypeError(
                    f"The file's objective is {model.objective.name!r}, which is not a classifier's."
                )

        own = {
            name: settings[name] for name in ("device", "n_jobs", "verbosity", "missing") if name in settings
        }
        missing = own.get("missing", model.params.get("missing", model.schema.missing))
        schema = model.schema._replace(owner=type(self).__name__, missing=missing)
        attributes = {key: text for key, text in model.attributes.items() if key != _NOTE}
        unloaded._take_params_of(model)
        vars(self).pop("kwargs", None)
        vars(self).update(vars(unloaded))
        self.objective = self.objective if callable(self.objective) else model.objective.name
        self.booster = model.params.get("booster")
        model = replace(model, schema=schema, params={**model.params, **own}, attributes=attributes)
        self._adopt(model, note.get("evals_result", {}), "cpu")
        self.__dict__.update(fitted)

    def _sizes_of(self, model: BoostedModel) -> dict[str, Any]:
        return {"n_estimators": model.n_rounds}

    def _take_params_of(self: Any, model: BoostedModel) -> None:
        """So that another fit makes the same kind of model."""
        given = {name for name, value in self.get_params(deep=False).items() if _is_given(value)}
        kept = {ALIASES.get(name, name) for name in given} - {*OF_THE_MODEL}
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


def _read_note(model: BoostedModel) -> dict[str, Any]:
    """What an estimator that wrote the model's file said of itself: its type and evals_result."""
    with reading("the estimator's part of the model"):
        note = json.loads(model.attributes.get(_NOTE, "{}"))
        found = {"type": note.get("_estimator_type")}
        if "gpuboost" in note:
            fitted = from_attribute(note["gpuboost"])
            found["evals_result"] = of_type(fitted["evals_result"], dict, "evals_result")
        return found


def _kind(estimator: Any) -> str | None:
    is_ranker = estimator._defaults.get("objective", "").startswith("rank:")
    return "ranker" if is_ranker else estimator.__sklearn_tags__().estimator_type


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and np.isnan(value))
