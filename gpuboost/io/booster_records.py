"""A boosted model as a record."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.io import records
from gpuboost.io.checks import array, count, of_type, require
from gpuboost.io.records import Record
from gpuboost.model import Ensemble
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.parameters import canonical
from gpuboost.training.xgb.setup import BoostingParams


def of_model(model: BoostedModel) -> Record:
    learned = model.learned
    return {
        "params": dict(model.params),
        "attributes": dict(model.attributes),
        "columns": records.of_columns(model.schema),
        "n_targets": model.n_targets,
        "classes": model.classes,
    } | (
        {"trees": records.of_trees(learned), "tree_weights": model.tree_weights}
        if isinstance(learned, Ensemble)
        else {"linear": records.of_linear(learned)}
    )


def to_model(record: Record) -> BoostedModel:
    schema, (params, attributes) = records.to_columns(record["columns"]), to_settings(record)
    n_targets = count(record["n_targets"], "n_targets", 1)
    classes = None if record["classes"] is None else array(record["classes"], "classes", None, None)
    if "linear" in record:
        model = BoostedModel(
            schema, records.to_linear(record["linear"], schema), params, n_targets, attributes, None, classes
        )
    else:
        trees, weights = records.to_trees(record["trees"], schema), record["tree_weights"]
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
