"""Parameters in the layout of XGBoost's `save_config`: groups of settings, whose values are text."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from gpuboost.io.thresholds import to_float32
from gpuboost.io.xgboost.document import VERSION, write_sizes
from gpuboost.io.xgboost.numbers import as_setting
from gpuboost.io.xgboost.objective import read_objective, write_objective
from gpuboost.training.objectives import OBJECTIVE_PARAMETERS
from gpuboost.training.xgb.evaluation import choose_metrics
from gpuboost.training.xgb.model import BoostedModel, objective_of
from gpuboost.training.xgb.param_names import ALIASES, canonical
from gpuboost.training.xgb.params import BoostingParams, DartParams, TreeParams

_ELSEWHERE = ("tree_method", "num_parallel_tree", "random_state", "feature_weights")
_OF_TREES = {
    "tree_train_param": [spec.name for spec in fields(TreeParams) if spec.name not in _ELSEWHERE],
    "dart_train_param": [spec.name for spec in fields(DartParams)],
    "gbtree_train_param": ["tree_method"],
    "gbtree_model_param": ["num_parallel_tree"],
}
_OF_LINEAR = ["learning_rate", "reg_lambda", "reg_alpha", "feature_selector", "top_k"]
_UNSET = {"monotone_constraints": "()", "interaction_constraints": "", "random_state": "0"}


def write_config(params: Mapping[str, Any], model: BoostedModel | None) -> dict[str, Any]:
    """With the defaults filled in."""
    objective = objective_of(params, 1 if model is None else model.n_targets)
    values = {"device": "auto", "n_jobs": 0, "disable_default_eval_metric": 0, "objective": objective.name}
    values |= {**params, **vars(BoostingParams.of(params))}

    def group(names: list[str]) -> dict[str, str]:
        texts = {
            name: _UNSET[name] if values[name] is None else _as_text(name, values[name]) for name in names
        }
        return texts | {alias: texts[name] for alias, name in ALIASES.items() if name in texts}

    booster: dict[str, Any] = {name: group(names) for name, names in _OF_TREES.items()}
    if is_linear := values["booster"] == "gblinear":
        booster = {
            "gblinear_train_param": group(["tolerance"]),
            "updater": {"linear_train_param": group(_OF_LINEAR)},
        }
    learner = {
        "generic_param": group(["device", "n_jobs", "random_state"]),
        "gradient_booster": booster | {"name": "gblinear" if is_linear else "gbtree"},
        "learner_train_param": group(["booster", "objective", "disable_default_eval_metric"]),
        "metrics": [{"name": metric.name} for metric in choose_metrics(params, objective)],
        "objective": write_objective(objective),
    }
    return {
        "learner": learner | ({} if model is None else {"learner_model_param": write_sizes(model)}),
        "version": VERSION,
    }


def changes_in(config: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters in which `config` differs from `params`. Settings that gpuboost lacks are skipped."""
    given = list(_settings(config))
    kind = canonical(
        [pair for pair in given if pair[0] in ("booster", "objective", "num_class", "quantile_alpha")]
    )
    known = dict.fromkeys(OBJECTIVE_PARAMETERS) | dict(_settings(write_config({**params, **kind}, None)))
    changes = canonical(
        [
            (name, _rounded(value))
            for name, value in given
            if name in known and _rounded(value) != _rounded(known[name])
        ]
    )
    return changes | {name: value for name, value in kind.items() if value != params.get(name, "gbtree")}


def _as_text(name: str, value: Any) -> str:
    if name == "monotone_constraints" and isinstance(value, list):
        return f"({as_setting(value)[1:-1]})"
    return str(int(value) if isinstance(value, bool) else value)


def _settings(config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    learner = config["learner"]
    yield from read_objective(learner["objective"]).items()
    metrics = learner.get("metrics", [])
    yield "eval_metric", [each["name"] if isinstance(each, dict) else each for each in metrics]
    yield from _texts(learner["generic_param"])
    yield from _texts(learner["gradient_booster"])
    for name in ("booster", "disable_default_eval_metric"):
        yield name, learner["learner_train_param"][name]


def _texts(group: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in group.items():
        if isinstance(value, dict):
            yield from _texts(value)
        elif name != "name":
            yield name, value


def _rounded(value: Any) -> Any:
    """XGBoost's "0.300000012" is the float32 that 0.3 became. Any other number keeps its digits."""
    with suppress(TypeError, ValueError):
        return int(value)
    with suppress(TypeError, ValueError):
        narrow = to_float32(np.array(float(value)))
        return float(str(narrow) if f"{narrow:.9g}" == value else value)
    return value
