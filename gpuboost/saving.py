"""Any estimator or Booster, in gpuboost's own format. docs/formats.md describes it."""

import inspect
import io
import os
from collections.abc import Mapping
from typing import Any, BinaryIO, NoReturn

import numpy as np
import sklearn.metrics
import sklearn.tree

from gpuboost.estimators import adaboost, clustered, forest, gradient_boosting, tree, xgb, xgb_ranker
from gpuboost.io import archive
from gpuboost.io.checks import reading, require
from gpuboost.io.files import AnyPath, ModelFile, contents_of, replacing, write_all
from gpuboost.native import callbacks
from gpuboost.native.booster import Booster
from gpuboost.training.params import type_name


def _by_name(*kinds: Any) -> dict[str, Any]:
    return {kind.__name__: kind for kind in kinds}


# A file can name only what is in these tables, so loading one runs no code of its choosing.
_MODELS = _by_name(
    Booster,
    adaboost.AdaBoostClassifier,
    adaboost.AdaBoostRegressor,
    clustered.ClusteredXGBClassifier,
    forest.RandomForestClassifier,
    forest.RandomForestRegressor,
    gradient_boosting.GradientBoostingClassifier,
    gradient_boosting.GradientBoostingRegressor,
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    xgb.XGBClassifier,
    xgb.XGBModel,
    xgb.XGBRegressor,
    xgb.XGBRFClassifier,
    xgb.XGBRFRegressor,
    xgb_ranker.XGBRanker,
)
_SKLEARN_TREES = _by_name(sklearn.tree.DecisionTreeClassifier, sklearn.tree.DecisionTreeRegressor)
_CALLBACKS = _by_name(
    callbacks.EarlyStopping,
    callbacks.EvaluationMonitor,
    callbacks.LearningRateScheduler,
    callbacks.TrainingCheckPoint,
)
_METRICS = _by_name(*filter(inspect.isfunction, vars(sklearn.metrics).values()))
_BIT_GENERATORS = _by_name(
    np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64
)


class Unsaved(callbacks.TrainingCallback):
    """Stands for a function or a callback in the parameters of a loaded model. Using it is an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Unsaved({self.name!r})"

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            f"The model's parameters held {self.name}, but a model file holds no code. Give it again with "
            "set_params, or set that parameter to None."
        )

    before_training = __call__


def save(model: Any, path: AnyPath | BinaryIO) -> None:
    """Write an estimator or a Booster, with its parameters and all that it has learned.

    A path is replaced atomically. The file holds no code: a function of your own among the parameters is
    noted by name, and must be given again before another fit. A Dask estimator is saved as its `to_local()`.
    """
    model = model.to_local() if hasattr(model, "to_local") else model
    if type(model) not in _MODELS.values():
        raise TypeError(
            f"save takes gpuboost's own estimators and Booster, got {type_name(model)}. "
            "Use pickle for a subclass, a pipeline or a search."
        )
    if not isinstance(path, str | os.PathLike):
        archive.write(contents := io.BytesIO(), model, _describe)  # zipfile overlooks a short write
        return write_all(path, contents.getvalue())
    with replacing(path) as file:
        archive.write(file, model, _describe)


def load(path: ModelFile | BinaryIO) -> Any:
    """The estimator or Booster that `save` wrote, from a path, an open file or bytes.

    A file that is damaged, or of a newer format, raises ModelFileError, which is a ValueError.
    """
    contents, name = contents_of(path.read() if hasattr(path, "read") else path)
    with reading(name):
        require(not contents.startswith(b"{"), "it is not in gpuboost's own format. Try load_model")
        model = archive.read(contents, _BUILDERS)
        require(type(model) in _MODELS.values(), "it holds no model")
        return model


def _describe(value: Any) -> tuple[str, Any]:
    kind, name = type(value), getattr(value, "__name__", type(value).__name__)
    if kind in _MODELS.values():
        params = {} if kind is Booster else value.get_params(deep=False)
        return "$model", {"class": name, "params": params, "fitted": value._record()}
    if kind in _SKLEARN_TREES.values():
        defaults = kind().get_params()  # other versions of scikit-learn have other parameters
        changed = {key: each for key, each in value.get_params().items() if repr(each) != repr(defaults[key])}
        return "$sklearn_tree", {"class": name, "params": changed}
    if kind in _CALLBACKS.values():
        params = {key: getattr(value, key) for key in inspect.signature(kind).parameters}
        return "$callback", {"class": name, "params": params}
    if isinstance(value, np.random.RandomState):
        return "$random_state", value.get_state(legacy=False)
    if isinstance(value, np.random.Generator):
        return "$generator", value.bit_generator.state
    if isinstance(value, os.PathLike):
        return "$path", os.fspath(value)
    if _METRICS.get(name) is value:
        return "$sklearn_metric", name
    if callable(value) or isinstance(value, callbacks.TrainingCallback) or hasattr(value, "get_params"):
        return "$unsaved", value.name if isinstance(value, Unsaved) else name
    if hasattr(value, "__array__"):  # a Series of feature weights, say
        return "$array_like", np.asarray(value)
    return archive.refuse(value)


def _instance(kinds: Mapping[str, Any], parts: Mapping[str, Any]) -> Any:
    require(parts["class"] in kinds, f"it holds a {parts['class']}, which this gpuboost does not know")
    return kinds[parts["class"]](**parts["params"])


def _model(parts: Mapping[str, Any]) -> Any:
    require(parts["class"] != "Booster" or not parts["params"], "a Booster's parameters are out of place")
    model = _instance(_MODELS, parts)
    model._restore(parts["fitted"])
    return model


def _generator(kind: Any, state: dict[str, Any]) -> Any:
    # NumPy does not check a place in its buffer, and would read beyond it.
    place = state["state"].get("pos", state.get("buffer_pos", 0))
    require(0 <= place <= len(state.get("buffer", state["state"].get("key", ()))), "a generator is invalid")
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    generator = kind(bits)
    if kind is np.random.RandomState:
        generator.set_state(state)
    else:
        bits.state = state
    return generator


_BUILDERS: archive.Builders = {
    "$model": _model,
    "$sklearn_tree": lambda parts: _instance(_SKLEARN_TREES, parts),
    "$callback": lambda parts: _instance(_CALLBACKS, parts),
    "$random_state": lambda state: _generator(np.random.RandomState, state),
    "$generator": lambda state: _generator(np.random.Generator, state),
    "$path": str,
    "$sklearn_metric": lambda name: _METRICS.get(name) or Unsaved(name),
    "$unsaved": Unsaved,
    "$array_like": lambda values: values,
}
