"""Tables in batches, and the settings under which batches and workers must not change a model."""

import numpy as np
import pandas as pd

import gpuboost as gb
from tests.helpers.support import make_table


class Batches(gb.DataIter):
    """Cuts `data`, and each array of `info`, at `starts`."""

    def __init__(self, starts, data, options=None, **info):
        super().__init__(**{"min_cache_page_bytes": 0} | (options or {}))
        self.edges, self.arrays, self.n_passes = [0, *starts, data.shape[0]], {"data": data, **info}, 0

    def reset(self):
        self.index = 0

    def next(self, input_data):
        if self.index + 1 == len(self.edges):
            self.n_passes += 1
            return False
        rows = slice(*self.edges[self.index : self.index + 2])
        input_data(**{name: getattr(array, "iloc", array)[rows] for name, array in self.arrays.items()})
        self.index += 1
        return True


def even_starts(n_rows, n_batches):
    return (np.arange(1, n_batches) * n_rows // n_batches).tolist()


def sorted_table(n_rows, n_classes=None):
    """Sorted by a feature, so that some nodes have no rows in some batches."""
    X, y = make_table(n_rows, 6, n_classes, missing=0.1)
    order = X[:, 0].argsort()
    return X[order], y[order]


def mixed_frame(n_rows):
    """Its batches differ: in their categories, and in whether a column looks like text at all."""
    X, y = sorted_table(n_rows)
    random, is_late = np.random.default_rng(1), np.arange(n_rows) >= n_rows // 2
    towns = random.integers(0, 5, n_rows) + 3 * is_late
    codes = np.where(is_late & (X[:, 1] > 0.5), "B", random.integers(1, 4, n_rows).astype(str))
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(
            town=np.array(list("hgfedcba"))[towns],
            code=codes,
            size=pd.Categorical.from_codes(
                random.integers(0, 2, n_rows) + is_late, ["s", "m", "l"], ordered=True
            ),
            note=np.where(is_late, np.where(X[:, 2] > 0, "yes", "no"), None),
            day=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 99, n_rows), "D"),
        )
    )
    return frame, y + towns % 3 + (codes == "B") + (frame["size"] == "m").to_numpy()


# The classes in the labels, or None for values; and the parameters.
SETTINGS = {
    "sampled": (None, {"subsample": 0.6, "colsample_bytree": 0.7, "colsample_bynode": 0.4, "seed": 3}),
    "binary": (2, {"objective": "binary:logistic", "scale_pos_weight": 2, "eval_metric": ["auc", "logloss"]}),
    "classes": (3, {"objective": "multi:softprob", "num_class": 3, "subsample": 0.8}),
    "quantiles": (None, {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}),
    "poisson": (4, {"objective": "count:poisson", "num_parallel_tree": 2, "colsample_bylevel": 0.5}),
    "leaves": (None, {"grow_policy": "lossguide", "max_leaves": 9, "max_bin": 700}),
    "constraints": (None, {"monotone_constraints": (1, 0, -1), "interaction_constraints": [[0, 1], [3, 5]]}),
}
