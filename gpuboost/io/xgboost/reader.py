"""A boosted model from XGBoost's model document."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.data.limits import MAX_FEATURES
from gpuboost.io import booster_records as records
from gpuboost.io.checks import count, require
from gpuboost.io.xgboost.columns import read_columns
from gpuboost.io.xgboost.numbers import floats, integer_setting
from gpuboost.io.xgboost.objective import read_base_scores, read_objective
from gpuboost.io.xgboost.tree_reader import read_trees
from gpuboost.model.linear import LinearModel
from gpuboost.training.params import check_choice
from gpuboost.training.xgb.model import BoostedModel, objective_of
from gpuboost.training.xgb.parameters import canonical

NEWEST_MAJOR_VERSION = 3
_MOST_UNTRAINED_OUTPUTS = 2**12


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
    if kind != "gblinear" and (n := integer_setting(body["gbtree_model_param"], "num_parallel_tree", 1)) != 1:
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


def _read_linear(body: Mapping[str, Any], n_features: int, base_scores: np.ndarray) -> LinearModel:
    weights, n_outputs = floats(body["weights"], "weights"), len(base_scores)
    require(len(weights) == (n_features + 1) * n_outputs, "its weights do not suit its features and outputs")
    weights = weights.reshape(n_features + 1, n_outputs)
    # XGBoost starts every output of a linear model from the first one's base score.
    first = np.full(n_outputs, base_scores[0])
    return LinearModel(first, weights[-1], weights[:-1].T.copy(), body.get("boosted_rounds", 1))
