"""Every name that a parameter has had, and what becomes of it."""

import difflib
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from numbers import Integral
from typing import Any

from gpuboost.backends.arrays import to_host
from gpuboost.training.config import warn
from gpuboost.training.objectives import OBJECTIVE_PARAMETERS, unread_parameters
from gpuboost.training.params import check_choice, check_number
from gpuboost.training.randomness import read_seed
from gpuboost.training.xgb.params import BoostingParams, DartParams, LinearParams, TreeParams

Params = Mapping[str, Any] | Iterable[tuple[str, Any]]

ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "max_leaf_nodes": "max_leaves",
    "seed": "random_state",
    "nthread": "n_jobs",
    "num_boost_round": "n_estimators",
    "num_round": "n_estimators",
}
RENAMED_VALUES = {("objective", "reg:linear"): "reg:squarederror", ("tree_method", "gpu_hist"): "hist"}
TREE_UPDATERS = {
    "grow_colmaker": "exact",
    "grow_histmaker": "approx",
    "grow_gpu_approx": "approx",
    "grow_quantile_histmaker": "hist",
    "grow_gpu_hist": "hist",
}
# XGBoost's shotgun is coordinate descent whose threads race. On one thread the two are the same.
LINEAR_UPDATERS = ("coord_descent", "shotgun", "gpu_coord_descent")
# These chose among implementations, or turned on what is now always on.
WITHOUT_EFFECT = frozenset(
    """silent predictor use_label_encoder enable_categorical validate_parameters single_precision_histogram
    deterministic_histogram seed_per_iteration n_gpus fail_on_invalid_gpu_id max_cached_hist_node
    sparse_threshold sketch_eps opt_dense_col debug_synchronize use_rmm use_cuda_async_pool
    extmem_single_page num_feature num_pbuffer""".split()
)
# XGBoost's features that gpuboost lacks, each with the value that asks for none of it.
NOT_BUILT = {
    "multi_strategy": ("one_output_per_tree", "trees with vector leaves"),
    "multi_projection_ratio": (1, "trees with vector leaves"),
    "default_direction": ("learn", "fixing the side of missing values"),
    "process_type": ("default", "updating the trees of an existing model"),
    "refresh_leaf": (1, "updating the trees of an existing model"),
    "aft_loss_distribution": (None, "survival objectives"),
    "aft_loss_distribution_scale": (None, "survival objectives"),
    "lambda_bias": (0, "a penalty on the linear booster's bias"),
    "boost_from_average": (1, "turning off the estimate of base_score; give base_score instead"),
}
OF_ESTIMATORS = ("callbacks", "feature_types", "importance_type", "validation_fraction")

_INTEGERS = {
    "n_estimators": "[0, 2147483647]",
    "early_stopping_rounds": "[0, inf)",
    "n_jobs": "(-inf, inf)",
    "verbosity": "[0, 3]",
    "num_target": "[1, inf)",
    "disable_default_eval_metric": "[0, 1]",
}
_FLAGS = ("one_drop", "disable_default_eval_metric")
_OF_TREES, _OF_DART, _OF_LINEAR, _OF_BOOSTERS = (
    {field.name for field in fields(kind)} for kind in (TreeParams, DartParams, LinearParams, BoostingParams)
)
_OF_ALL_BOOSTERS = {"learning_rate", "reg_lambda", "reg_alpha", "random_state", "max_delta_step"}
NAMES = frozenset(
    {*_OF_BOOSTERS, *OBJECTIVE_PARAMETERS, *_INTEGERS, "objective", "eval_metric", "device", "missing"}
)
_KNOWN = NAMES | WITHOUT_EFFECT | {*ALIASES, *NOT_BUILT, "updater", "gpu_id"}


def canonical(given: Params | None) -> dict[str, Any]:
    """Parameters by their main names, with values that JSON can hold. None stands for the default."""
    params: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for spelling, given_value in given.items() if isinstance(given, Mapping) else given or ():
        for name, value in _translate(spelling, given_value):
            if name == "eval_metric":  # a list of pairs may name it several times
                value = params.get(name, []) + value
            elif spellings.setdefault(name, spelling) != spelling and params[name] != value:
                raise ValueError(
                    f"{spellings[name]} and {spelling} both set {name}, to {params[name]!r} and {value!r}. "
                    "Give only one."
                )
            params[name] = value
    return params


def warn_of_unused(params: Mapping[str, Any]) -> None:
    booster = params.get("booster", "gbtree")
    foreign = (_OF_TREES | _OF_DART) - _OF_ALL_BOOSTERS if booster == "gblinear" else _OF_LINEAR
    if unused := sorted(foreign & params.keys()):
        warn(params, f"These parameters mean nothing to booster={booster!r}: {', '.join(unused)}.")
    if unused := unread_parameters(params):
        warn(params, f"These parameters mean nothing to this objective: {', '.join(unused)}.")


def _translate(spelling: str, value: Any) -> Iterator[tuple[str, Any]]:
    name = ALIASES.get(spelling, spelling)
    if name in OF_ESTIMATORS:  # `get_params()` is often passed to `train` whole
        if value is not None:
            raise ValueError(f"{name} is a parameter of the estimators only.")
        return
    if name not in _KNOWN:
        nearest = difflib.get_close_matches(str(spelling), sorted(_KNOWN), n=1, cutoff=0.5)
        raise ValueError(
            f"Unknown parameter {spelling!r}." + "".join(f" Did you mean {n!r}?" for n in nearest)
        )
    if value is None or name in WITHOUT_EFFECT:
        return
    value = _plain(name, value)
    if name in NOT_BUILT:
        if value != NOT_BUILT[name][0]:
            raise ValueError(f"{name}={value!r}: gpuboost does not support {NOT_BUILT[name][1]}.")
    elif name == "updater":
        updater = check_choice(name, str(value).removesuffix(",prune"), [*TREE_UPDATERS, *LINEAR_UPDATERS])
        if updater in TREE_UPDATERS:
            yield "tree_method", TREE_UPDATERS[updater]
    elif name == "gpu_id":
        # The first GPU is the default where there is one, and old scripts should also run where there is not.
        if check_number(name, value, "[-1, inf)", Integral) > 0:
            yield "device", f"cuda:{value}"
    elif name == "missing":
        if not (isinstance(value, float) and math.isnan(value)):
            yield name, check_number(name, value, "[-inf, inf]")
    elif name == "eval_metric":
        names = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in names):
            raise TypeError(f"eval_metric must be names, got {value!r}. Pass a function as custom_metric.")
        yield name, names
    elif name == "objective" and not isinstance(value, str):
        raise TypeError(f"objective must be a name, got {value!r}. Pass a function to train as obj.")
    elif name == "random_state":
        yield name, read_seed(value)
    elif name in _INTEGERS:
        yield name, check_number(name, value, _INTEGERS[name], Integral)
    else:
        yield name, RENAMED_VALUES.get((name, value), value) if isinstance(value, str) else value


def _plain(name: str, value: Any) -> Any:
    """`value` in Python's own types. XGBoost passes all parameters as text, so numbers may come as text."""
    if isinstance(value, Mapping):
        return {_item(key): _plain(name, part) for key, part in value.items()}
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
        value = {"true": True, "false": False}.get(value.lower(), value)
    value = _item(value)
    return int(value) if name in _FLAGS and isinstance(value, bool) else value


def _item(value: Any) -> Any:
    if isinstance(value, list | tuple | set | range):
        return [_item(part) for part in value]
    value = to_host(value)
    return value.tolist() if hasattr(value, "tolist") else value
