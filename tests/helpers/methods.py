"""The ways in which the tree booster can grow trees, and tables that call for them."""

import numpy as np
import pandas as pd
from scipy import sparse

from gpuboost.model import LEAF
from tests.helpers.support import make_table


def sparse_table(n_rows, n_features=60, n_classes=None, seed=0, density=0.04):
    """CSR too empty for histograms, with three fuller columns that decide y, and a few stored NaN."""
    random = np.random.default_rng(seed)
    X, _ = make_table(n_rows, n_features, seed=seed)
    X *= random.random(X.shape) < np.r_[[0.4] * 3, [density] * (n_features - 3)]
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:].sum(axis=1) + 0.1 * random.standard_normal(n_rows)
    X[::17, 1] = np.nan
    return sparse.csr_array(X), y if n_classes is None else y.argsort().argsort() * n_classes // n_rows


def category_frame(n_rows, n_categories=(12, 3), seed=0, missing=0.05):
    """A column of numbers, then one of categories for each count. Their effects on y are in no order."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"number": random.standard_normal(n_rows)})
    y = np.sin(frame["number"].to_numpy()) + 0.2 * random.standard_normal(n_rows)
    for place, count in enumerate(n_categories):
        codes = np.where(random.random(n_rows) < missing, -1, random.integers(count, size=n_rows))
        frame[f"kind{place}"] = pd.Categorical.from_codes(codes, [f"c{code:05}" for code in range(count)])
        y += random.standard_normal(count + 1)[codes]
    return frame, y


def _dense():
    return make_table(300, 4, missing=0.1)


# By name: the parameters, and what makes X and a y of numbers.
METHODS = {
    "approx": ({"tree_method": "approx", "max_bin": 16}, _dense),
    "exact": ({"tree_method": "exact", "gamma": 0.01}, _dense),
    "leaf-wise": ({"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}, _dense),
    "constraints": ({"monotone_constraints": (1, -1), "interaction_constraints": [[0, 1], [2, 3]]}, _dense),
    "weighted draws": (
        {"sampling_method": "gradient_based", "feature_weights": [4, 1, 2, 3], "colsample_bynode": 0.5},
        _dense,
    ),
    "parallel trees": ({"num_parallel_tree": 2, "colsample_bytree": 0.8}, _dense),
    "single categories": ({}, lambda: category_frame(300)),
    "sets of categories": ({"max_cat_to_onehot": 4}, lambda: category_frame(300)),
    "sparse": ({}, lambda: sparse_table(300, density=0.02)),
}


def count_leaves(ensemble):
    return np.bincount(ensemble.tree_of_nodes()[ensemble.left == LEAF])


def features_on_paths(ensemble):
    """The set of features between a root and a leaf, for every leaf."""
    pending = [(root, root, frozenset()) for root in ensemble.tree_starts[:-1]]
    while pending:
        root, node, features = pending.pop()
        if ensemble.left[node] == LEAF:
            yield features
        else:
            features |= {int(ensemble.feature[node])}
            pending += [(root, root + ensemble.left[node] + side, features) for side in range(2)]
