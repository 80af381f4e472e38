"""Models for the tests of other programs' formats, and rows on which those could disagree."""

import numpy as np
import treelite

from tests.helpers.objectives import LABELS, OBJECTIVES, objective_case
from tests.helpers.support import make_table

X, Y = make_table(300, 4, missing=0.1)
CLASSES, PAIRS = np.digitize(Y, [-1, 0.2]), np.c_[Y > 0, Y > 1]
CASES = {
    "squared": ({"base_score": 3.5}, Y),
    "targets": ({}, np.c_[Y, 5 - Y]),
    "logistic": ({"objective": "binary:logistic", "scale_pos_weight": 2}, Y > 0),
    "near_one": ({"objective": "binary:logistic", "base_score": 0.99999, "min_child_weight": 0}, Y > 0),
    "labels": ({"objective": "binary:logistic"}, PAIRS),
    "logitraw": ({"objective": "binary:logitraw"}, Y > 0),
    "hinge": ({"objective": "binary:hinge"}, Y > 0),
    "softprob": ({"objective": "multi:softprob", "num_class": 3}, CLASSES),
    "softmax": ({"objective": "multi:softmax", "num_class": 3}, CLASSES),
    "parallel": (
        {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2, "subsample": 0.5},
        CLASSES,
    ),
    "poisson": ({"objective": "count:poisson"}, CLASSES),
    "gamma": ({"objective": "reg:gamma"}, CLASSES + 1),
    "tweedie": ({"objective": "reg:tweedie", "tweedie_variance_power": 1.25}, CLASSES),
    "huber": ({"objective": "reg:pseudohubererror", "huber_slope": 2}, Y),
    "absolute": ({"objective": "reg:absoluteerror"}, Y),
    "logs": ({"objective": "reg:squaredlogerror"}, CLASSES),
    "quantiles": ({"objective": "reg:quantileerror", "quantile_alpha": [0.25, 0.75]}, Y),
    "ndcg": ({"objective": "rank:ndcg"}, CLASSES),
    "map": ({"objective": "rank:map", "lambdarank_num_pair_per_sample": 4}, Y > 0),
    "dart": ({"booster": "dart", "rate_drop": 0.5, "objective": "multi:softprob", "num_class": 3}, CLASSES),
    "linear": ({"booster": "gblinear"}, Y + 3),
    "linear_classes": ({"booster": "gblinear", "objective": "multi:softprob", "num_class": 3}, CLASSES),
}
UNKNOWN_TO_TREELITE = {"logs_linked": ({"objective": "reg:squaredlog1perror"}, CLASSES)}
_TRIED = {params.get("objective", "reg:squarederror") for params, _ in (CASES | UNKNOWN_TO_TREELITE).values()}
CASES |= {
    params["objective"]: (params, LABELS[kind](Y))
    for params, kind, _ in map(objective_case, OBJECTIVES)
    if params["objective"] not in _TRIED
}
OF_XGBOOST = {
    **CASES,
    **UNKNOWN_TO_TREELITE,
    "pruned": ({"tree_method": "exact", "gamma": 3, "max_depth": 6}, Y),
    "lossguide": ({"grow_policy": "lossguide", "max_leaves": 9}, Y),
    "vectors": ({"multi_strategy": "multi_output_tree"}, np.c_[Y, Y * Y]),
}


def trained(library, case, n_rounds=3):
    params, y = OF_XGBOOST[case]
    depth = {} if "linear" in case else {"max_depth": 3}
    return library.train({"nthread": 1} | depth | params, library.DMatrix(X, y), n_rounds)


def around_thresholds(trees, dtype=np.float64):
    """Rows of X in which one value is on a threshold, or the next float32 or float64 to either side."""
    if not hasattr(trees, "left"):
        return X.astype(dtype)
    nodes = np.flatnonzero((trees.left >= 0) & (abs(trees.threshold) < 1e30))
    values = [trees.threshold[nodes].astype(each) for each in (np.float32, np.float64)]
    values += [np.nextafter(each, each.dtype.type(end)) for each in values for end in (-np.inf, np.inf)]
    table = np.resize(X, (6 * len(nodes) * 5, X.shape[1]))
    table[np.arange(len(table)), np.tile(trees.feature[nodes], 30)] = np.tile(np.concatenate(values), 5)
    return np.vstack([X, table]).astype(dtype)


def assert_close(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def by_treelite(path, table):
    model = treelite.frontend.load_xgboost_model(path)
    return treelite.gtil.predict(model, table, nthread=1, pred_margin=True).squeeze()
