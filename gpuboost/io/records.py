"""A model and its parts as records: dicts of plain values and arrays, which files and pickles hold alike.

A record's keys are the format, and are spelled out here so that no renaming in the code can change them.
`of_x` makes a record, and `to_x` checks one and builds from it.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from gpuboost.data.limits import MAX_CATEGORIES, MAX_FEATURES
from gpuboost.data.schema import Schema
from gpuboost.io.checks import array, check_trees, count, of_type, require
from gpuboost.model import Ensemble, LinearModel
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.param_names import canonical
from gpuboost.training.xgb.params import BoostingParams

Record: TypeAlias = Mapping[str, Any]

_PER_NODE = {
    "left": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "gain": np.float64,
    "cover": np.float64,
}
_OPTIONAL_PER_NODE = {"n_rows": np.int32, "impurity": np.float64, "n_categories": np.int32}
_SETS_OF_COLUMNS = ("times", "numerals", "coded", "ordered")
_FLAGS_OF_COLUMNS = ("absent_is_missing", "was_sparse")


def of_model(model: BoostedModel) -> Record:
    learned = model.learned
    return {
        "params": dict(model.params),
        "attributes": dict(model.attributes),
        "columns": of_columns(model.schema),
        "n_targets": model.n_targets,
        "classes": model.classes,
    } | (
        {"trees": of_trees(learned), "tree_weights": model.tree_weights}
        if isinstance(learned, Ensemble)
        else {"linear": of_linear(learned)}
    )


def to_model(record: Record) -> BoostedModel:
    schema, (params, attributes) = to_columns(record["columns"]), to_settings(record)
    n_targets = count(record["n_targets"], "n_targets", 1)
    classes = None if record["classes"] is None else array(record["classes"], "classes", None, None)
    if "linear" in record:
        model = BoostedModel(
            schema, to_linear(record["linear"], schema), params, n_targets, attributes, None, classes
        )
    else:
        trees, weights = to_trees(record["trees"], schema), record["tree_weights"]
        weights = None if weights is None else array(weights, "tree_weights", np.float64, trees.n_trees)
        model = BoostedModel(schema, trees, params, n_targets, attributes, weights, classes)
        require(
            trees.value.ndim == 1 and trees.n_rounds % model.num_parallel_tree == 0,
            "its trees do not make whole rounds",
        )
    require(
        model.objective.n_outputs == model.learned.n_outputs or model.n_rounds == 0,
        f"it has {model.learned.n_outputs} output(s), but its objective has {model.objective.n_outputs}",
    )
    is_linear = params.get("booster") == "gblinear"
    require(
        is_linear == ("linear" in record) or model.n_rounds == 0, "it is not of the booster that it names"
    )
    return model


def to_settings(record: Record) -> tuple[dict[str, Any], dict[str, str]]:
    """The parameters and the attributes, which an untrained Booster has too."""
    params, attributes = (of_type(record[key], Mapping, key) for key in ("params", "attributes"))
    require(all(isinstance(text, str) for text in attributes.values()), "an attribute is not text")
    BoostingParams.checked(params := canonical(params))
    return params, dict(attributes)


def of_columns(schema: Schema) -> Record:
    return {
        "count": schema.n_features,
        "names": None if schema.feature_names is None else list(schema.feature_names),
        "fitted_by": schema.owner,
        "categories": [[column, values] for column, values in schema.categories.items()],
        "declared": [[column, values] for column, values in schema.declared.items()],
        "origins": [[column, origin] for column, origin in schema.origins.items()],
        "missing": float(schema.missing),
        **{name: list(getattr(schema, name)) for name in _SETS_OF_COLUMNS},
        **{name: getattr(schema, name) for name in _FLAGS_OF_COLUMNS},
    }


def to_columns(record: Record) -> Schema:
    n_features, names = count(record["count"], "the number of features", 1, MAX_FEATURES), record["names"]
    require(
        names is None or len(of_type(names, list, "names")) == len(set(names)) == n_features,
        f"it does not have {n_features} different feature names",
    )

    def column(index: Any) -> int:
        return count(index, "a column's index", 0, n_features - 1)

    categories = {column(i): array(values, "categories", None, None) for i, values in record["categories"]}
    require(all(len(each) <= MAX_CATEGORIES for each in categories.values()), "it has too many categories")
    others: dict[str, Any] = {name: tuple(map(column, record[name])) for name in _SETS_OF_COLUMNS}
    others |= {name: of_type(record[name], bool, name) for name in _FLAGS_OF_COLUMNS}
    require(categories.keys() >= set(others["coded"]), "a column of codes has no categories")
    return Schema(
        n_features=n_features,
        feature_names=None if names is None else tuple(names),
        owner=of_type(record["fitted_by"], str, "fitted_by"),
        categories=categories,
        declared={column(i): array(values, "declared", None, None) for i, values in record["declared"]},
        origins={column(i): of_type(origin, float, "an origin") for i, origin in record["origins"]},
        missing=of_type(record["missing"], float, "missing"),
        **others,
    )


def of_trees(trees: Ensemble) -> Record:
    names = ["base_scores", "tree_starts", "value", *_PER_NODE, *_OPTIONAL_PER_NODE, "categories"]
    return {name: values for name in names if (values := getattr(trees, name)) is not None}


def to_trees(record: Record, schema: Schema) -> Ensemble:
    base_scores, n_nodes = _base_scores(record), len(array(record["left"], "left", np.int32, None))
    kinds = _PER_NODE | {name: dtype for name, dtype in _OPTIONAL_PER_NODE.items() if name in record}
    arrays = {name: array(record[name], name, dtype, n_nodes) for name, dtype in kinds.items()}
    if "n_categories" in record or "categories" in record:
        require("n_categories" in record, "it has categories, but no n_categories")
        arrays["categories"] = array(record["categories"], "categories", np.int32, None)
    width = [len(base_scores)] * (np.ndim(record["value"]) == 2)
    trees = Ensemble(
        n_features=schema.n_features,
        base_scores=base_scores,
        tree_starts=array(record["tree_starts"], "tree_starts", np.int64, None),
        value=array(record["value"], "value", np.float64, n_nodes, *width),
        **arrays,
    )
    check_trees(trees, {column: len(values) for column, values in schema.categories.items()})
    return trees


def of_linear(model: LinearModel) -> Record:
    return {name: getattr(model, name) for name in ("base_scores", "bias", "weights", "n_rounds")}


def to_linear(record: Record, schema: Schema) -> LinearModel:
    base_scores = _base_scores(record)
    return LinearModel(
        base_scores=base_scores,
        bias=array(record["bias"], "bias", np.float64, len(base_scores)),
        weights=array(record["weights"], "weights", np.float64, len(base_scores), schema.n_features),
        n_rounds=count(record["n_rounds"], "n_rounds"),
    )


def _base_scores(record: Record) -> np.ndarray:
    base_scores = array(record["base_scores"], "base_scores", np.float64, None)
    require(len(base_scores), "it has no outputs")
    return base_scores
