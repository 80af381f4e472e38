"""An XGB estimator's way to and from XGBoost's model files."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.estimators.records import checked_classes, count_classes
from gpuboost.formats.atomic import AnyPath
from gpuboost.formats.checks import of_type, reading
from gpuboost.native.booster import Booster
from gpuboost.native.booster_files import OF_THE_MODEL
from gpuboost.native.config import warn
from gpuboost.native.model import BoostedModel
from gpuboost.native.model_files import ModelFile, as_attribute, from_attribute, read_model, write_model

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
        fitted = as_attribute({"classes": classes, "evals_result": self.evals_result_})
        note = json.dumps({"_estimator_type": _kind(self), "gpuboost": fitted})
        write_model(replace(model, attributes={**model.attributes, _NOTE: note}), fname, categories)

    def load_model(self: Any, fname: ModelFile) -> None:
        """Become the model in a file of XGBoost's format, or in its bytes.

        The objective and the booster become the model's. So does any parameter that is None, if gpuboost
        wrote the file.
        """
        model, settings = read_model(fname), self._settings()
        note = read_note(model)
        if note.get("type") not in (None, _kind(self)) and _kind(self):
            raise TypeError(f"The file holds a {note['type']}, which {type(self).__name__} is not.")
        fitted = {}
        if is_classifier(self):
            classes = note.get("classes", np.arange(count_classes(Booster.of(model))))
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
        unset = (model.params.keys() & self._get_param_names()) - settings.keys() - {*OF_THE_MODEL}
        self.__dict__.update(
            {name: model.params[name] for name in unset if not _is_given(getattr(self, name))}
        )
        self.objective = self.objective if callable(self.objective) else model.objective.name
        self.booster = model.params.get("booster")
        model = replace(model, schema=schema, params={**model.params, **own}, attributes=attributes)
        self._adopt(model, note.get("evals_result", {}), "cpu")
        self.__dict__.update(fitted)


def read_note(model: BoostedModel) -> dict[str, Any]:
    """What an estimator that wrote the model's file said of itself: its type, classes and evals_result."""
    with reading("the estimator's part of the model"):
        note = json.loads(model.attributes.get(_NOTE, "{}"))
        found = {"type": note.get("_estimator_type")}
        if "gpuboost" in note:
            fitted = from_attribute(note["gpuboost"])
            found["evals_result"] = of_type(fitted["evals_result"], dict, "evals_result")
            if fitted["classes"] is not None:
                found["classes"] = checked_classes(fitted["classes"], Booster.of(model))
        return found


def _kind(estimator: Any) -> str | None:
    is_ranker = estimator._defaults.get("objective", "").startswith("rank:")
    return "ranker" if is_ranker else estimator.__sklearn_tags__().estimator_type


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and np.isnan(value))
