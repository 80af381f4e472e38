"""A boosted model to and from XGBoost's model document, and what XGBoost will read differently."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.limits import MAX_FEATURES
from gpuboost.data.schema import Schema
from gpuboost.io import records
from gpuboost.io.checks import count, require
from gpuboost.io.thresholds import (
    columns_named,
    number_caveats,
    sides_of_zero,
    to_float32,
    used_columns,
    without_origins,
)
from gpuboost.io.xgboost.columns import MOST_OWN_CODES, known_only_by_code, read_columns, write_categories
from gpuboost.io.xgboost.numbers import floats, integer_setting
from gpuboost.io.xgboost.objective import read_base_scores, read_objective, write_base_scores, write_objective
from gpuboost.io.xgboost.trees import read_trees, write_trees
from gpuboost.model import Ensemble, LinearModel
from gpuboost.training.params import check_choice
from gpuboost.training.xgb.features import names_of, types_of
from gpuboost.training.xgb.model import BoostedModel, leaves_only, objective_of
from gpuboost.training.xgb.param_names import canonical

NEWEST_MAJOR_VERSION = 3
_MOST_UNTRAINED_OUTPUTS = 2**12
VERSION = [3, 1, 0]  # the first with categories' values
_NEGLIGIBLE = 1e-6


def read_document(document: Mapping[str, Any]) -> BoostedModel:
    """The model that XGBoost would load, checked."""
    major, learner = document["version"][0], document["learner"]
    require(
        major <= NEWEST_MAJOR_VERSION,
        f"it is from XGBoost {major}, and this gpuboost reads up to {NEWEST_MAJOR_VERSION}. Upgrade gpuboost",
    )
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    kind = check_choice("booster", booster["name"], ["gbtree", "dart", "gblinear"])
    body = (booster["gbtree"] if kind == "dart" else booster)["model"]
    n_features = count(integer_setting(sizes, "num_feature"), "num_feature", 1, MAX_FEATURES)

    params = read_objective(learner["objective"]) | ({} if kind == "gbtree" else {"booster": kind})
    if (n_classes := integer_setting(sizes, "num_class")) > 1:
        params["num_class"] = n_classes
    if kind != "gblinear" and (n := _count_parallel_trees(learner, body)) != 1:
        params["num_parallel_tree"] = n
    params = canonical(params)
    n_targets = 1 if "quantile_alpha" in params else integer_setting(sizes, "num_target", 1)
    objective = objective_of(params, count(n_targets, "num_target", 1))
    n_stored = len(body["weights" if kind == "gblinear" else "trees"]) + len(sizes["base_score"])
    require(
        objective.n_outputs <= max(n_stored, _MOST_UNTRAINED_OUTPUTS),
        f"it claims {objective.n_outputs:,} outputs, far more than it holds",
    )
    base_scores = read_base_scores(sizes["base_score"], objective)

    trees = weights = None
    if kind != "gblinear":
        given = booster.get("weight_drop", body.get("weight_drop"))
        trees, weights = read_trees(body, given, n_features, base_scores)
    model = BoostedModel(
        read_columns(learner, body.get("cats"), n_features, trees),
        trees or _read_linear(body, n_features, base_scores),
        params,
        n_targets,
        learner.get("attributes", {}),
        weights,
    )
    return records.to_model(records.of_model(model))


def _count_parallel_trees(learner: Mapping[str, Any], body: Mapping[str, Any]) -> int:
    """Before 1.6 only the attributes tell, which give the best round both in rounds and in trees."""
    settings, attributes = body["gbtree_model_param"], learner.get("attributes", {})
    if "num_parallel_tree" in settings or not attributes.keys() >= {"best_iteration", "best_ntree_limit"}:
        return integer_setting(settings, "num_parallel_tree", 1)
    n_parallel = int(attributes["best_ntree_limit"]) // max(int(attributes["best_iteration"]) + 1, 1)
    return n_parallel if n_parallel > 0 and list(body["tree_info"]).count(0) % n_parallel == 0 else 1


def _read_linear(body: Mapping[str, Any], n_features: int, base_scores: np.ndarray) -> LinearModel:
    weights, n_outputs = floats(body["weights"], "weights"), len(base_scores)
    require(len(weights) == (n_features + 1) * n_outputs, "its weights do not suit its features and outputs")
    weights = weights.reshape(n_features + 1, n_outputs)
    # XGBoost starts every output of a linear model from the first one's base score.
    first = np.full(n_outputs, base_scores[0])
    return LinearModel(first, weights[-1], weights[:-1].T.copy(), body.get("boosted_rounds", 1))


def write_document(model: BoostedModel, names_categories: bool) -> dict[str, Any]:
    schema, learned, objective = model.schema, model.learned, model.objective
    # XGBoost before 3.1 knows only one base score. The one nearest to 0 costs the others no precision.
    shared = 0 if isinstance(learned, LinearModel) else int(abs(learned.base_scores).argmin())
    sizes = write_sizes(model) | {"base_score": write_base_scores(learned.base_scores[[shared]], objective)}
    names = names_of(schema) or []
    shortfall = learned.base_scores - read_base_scores(sizes["base_score"], objective)
    if isinstance(learned, LinearModel):
        weights = to_float32(np.vstack([learned.weights.T, _bias(learned, schema) + shortfall]).ravel())
        booster = {"name": "gblinear", "model": {"boosted_rounds": learned.n_rounds, "weights": weights}}
    else:
        trees = without_origins(_raised(learned, shortfall, model.num_parallel_tree), schema)
        trees, cats = write_categories(trees, schema, names_categories)
        booster = {"name": "gbtree", "model": {"cats": cats} | write_trees(trees, model.num_parallel_tree)}
    return {
        "learner": {
            "attributes": dict(model.attributes),
            "feature_names": names if len(set(names)) == len(names) else [],  # 1 and "1" are alike as text
            "feature_types": types_of(schema) or [],
            "gradient_booster": booster,
            "learner_model_param": sizes,
            "objective": write_objective(objective),
        },
        "version": VERSION,
    }


def write_sizes(model: BoostedModel) -> dict[str, str]:
    learned, n_classes = model.learned, model.objective.params.num_class
    base_scores = learned.base_scores[: 1 if isinstance(learned, LinearModel) else None]
    return {
        "base_score": write_base_scores(base_scores, model.objective),
        "boost_from_average": "0",
        "num_class": str(n_classes if n_classes > 1 else 0),
        "num_feature": str(model.schema.n_features),
        "num_target": str(1 if n_classes > 1 else learned.n_outputs),
    }


def caveats(model: BoostedModel, names_categories: bool) -> Iterator[str]:
    """The ways in which XGBoost's predictions will differ, or its input has to."""
    schema, trees = model.schema, model.learned
    if not np.isnan(missing := model.params.get("missing", schema.missing)):
        yield f"XGBoost's files do not hold missing={missing:g}. Give it to XGBoost with the data."
    yield from number_caveats(trees, schema, "XGBoost", is_float32=True)
    if not isinstance(trees, Ensemble):
        if schema.categories:
            yield f"XGBoost must be given {columns_named(schema, schema.categories)} as codes."
        return
    if names_categories and (nameless := known_only_by_code(schema) & used_columns(trees)):
        yield (
            "XGBoost knows categories only as text or integers of a categorical type, or as plain numbers "
            f"from 0 to {MOST_OWN_CODES - 1:,}. Give it {columns_named(schema, nameless)} as codes, which "
            "are the places in categories_."
        )
    reads_zero = schema.was_sparse and not schema.absent_is_missing and missing != 0
    if reads_zero and (sides_of_zero(trees, schema) != trees.missing_left).any():
        yield (
            "XGBoost reads an absent entry of a sparse matrix as missing, but this model reads it as 0, and "
            "has learned to send 0 and NaN different ways. Give XGBoost dense input."
        )


def _bias(model: LinearModel, schema: Schema) -> np.ndarray:
    return model.bias - sum(origin * model.weights[:, column] for column, origin in schema.origins.items())


def _raised(trees: Ensemble, shortfall: np.ndarray, num_parallel_tree: int) -> Ensemble:
    """The first trees make up for a base score that is shared, or that float32 holds poorly."""
    is_felt = abs(shortfall) > _NEGLIGIBLE * np.maximum(1, abs(trees.base_scores))
    if not trees.n_trees and is_felt.any():
        trees = leaves_only(trees.n_features, trees.base_scores, trees.n_outputs * num_parallel_tree)
    extra, n_first = np.zeros(trees.n_trees), min(trees.n_outputs, trees.n_trees)
    extra[:n_first] = (shortfall * is_felt)[:n_first]
    return replace(trees, value=trees.value + extra[trees.tree_of_nodes()])
