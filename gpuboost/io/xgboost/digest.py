"""A fingerprint of what a model document predicts by, in either form and whoever wrote it last.

Files hold it, so it is a part of the format and must not change.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpuboost.io.xgboost.numbers import floats, integer_setting, integers, list_setting

_INTEGERS = """left_children right_children split_indices default_left split_type categories categories_nodes
    categories_sizes""".split()
_FLOATS = ("split_conditions", "loss_changes", "sum_hessian")


def digest_of(document: Mapping[str, Any]) -> str:
    learner = document["learner"]
    sizes = [integer_setting(learner["learner_model_param"], name) for name in ("num_feature", "num_class")]
    settings = [learner["objective"]["name"], learner["feature_names"], sizes]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for values in _arrays(learner):
        digest.update(np.append(len(values), np.nan_to_num(values) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _arrays(learner: Mapping[str, Any]) -> Iterator[np.ndarray]:
    booster = learner["gradient_booster"]
    body = booster.get("gbtree", booster)["model"]
    # XGBoost repeats a single base score for every output.
    scores = floats(list_setting(learner["learner_model_param"]["base_score"]), "base_score")
    yield scores[:1] if len(set(scores)) == 1 else scores
    yield floats(body.get("weights", []), "weights")
    yield floats(booster.get("weight_drop", body.get("weight_drop", [])), "weight_drop")
    yield integers(body.get("tree_info", []), "tree_info")
    for tree in body.get("trees", []):
        yield from (integers(tree.get(name, []), name) for name in _INTEGERS)
        yield from (floats(tree.get(name, []), name) for name in _FLOATS)
