"""Made-up ensembles with every kind of split, rows that probe them, and a plain walk to compare with."""

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.tables import SparseTable
from gpuboost.model import LEAF, Ensemble

CODES = [0, 1, 2, 3, 30, 31, 32, 63, 200]
ODD_VALUES = [np.nan, np.inf, -np.inf, -0.0, -1, -0.5, 1.5, 200.9, 201, 2.0**31, 2.0**32 + 1, 1e30, 1e-40]


def random_ensemble(n_trees, depth, n_features=4, n_outputs=1, is_vector=False, n_categorical=0, seed=0):
    """The first `n_categorical` features are split by category. `depth` is the most that a tree has."""
    random, trees = np.random.default_rng(seed), []
    base_scores = random.standard_normal(n_outputs)
    for _ in range(n_trees):
        left, cover, depths = [], [100.0], [0]
        while len(left) < len(cover):
            node = len(left)
            splits = depths[node] < depth and random.random() < (0.9 if depths[node] < 4 else 0.55)
            left.append(len(cover) if splits else LEAF)
            if splits:
                share = random.uniform(0.02, 0.98)
                cover += [cover[node] * share, cover[node] * (1 - share)]
                depths += [depths[node] + 1] * 2
        n, splits = len(left), np.array(left) != LEAF
        feature = random.integers(n_features, size=n) * splits
        n_codes = random.integers(1, 6, n) * (splits & (feature < n_categorical))
        codes = np.concatenate([np.sort(random.choice(CODES, count, replace=False)) for count in n_codes])
        tree = Ensemble(
            n_features=n_features,
            base_scores=base_scores,
            tree_starts=np.array([0, n]),
            left=np.array(left, np.int32),
            feature=feature.astype(np.int32),
            threshold=random.standard_normal(n).round(3) * splits * (n_codes == 0),
            missing_left=(random.random(n) < 0.5) & splits,
            value=random.standard_normal((n, n_outputs) if is_vector else n),
            gain=splits * 1.0,
            cover=np.array(cover),
            n_categories=n_codes.astype(np.int32) if len(codes) else None,
            categories=codes.astype(np.int32) if len(codes) else None,
        )
        trees.append(tree)
    return Ensemble.joined(trees)


def probing_rows(trees, n_rows, dtype=np.float64, seed=0):
    """Values on and beside thresholds, codes, zeros, and values that are neither."""
    random, rows = np.random.default_rng(seed), np.empty((n_rows, trees.n_features), dtype)
    for feature in range(trees.n_features):
        near = trees.threshold[trees.feature == feature].astype(dtype)
        kinds = [
            np.r_[0, near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)],
            [0, np.nan],
            ODD_VALUES,
        ]
        if trees.n_categories is not None and trees.n_categories[trees.feature == feature].any():
            kinds[0] = CODES
        rows[:, feature] = np.choose(
            random.choice(3, n_rows, p=[0.7, 0.15, 0.15]), [random.choice(kind, n_rows) for kind in kinds]
        )
    return rows


def as_sparse(rows, absent=0.0):
    is_stored = ~np.isnan(rows) if np.isnan(absent) else rows != 0
    return SparseTable(csr_array((rows[is_stored], is_stored.nonzero()), rows.shape), absent)


def goes_right(trees, node, value):
    if np.isnan(value):
        return not trees.missing_left[node]
    if trees.n_categories is not None and trees.n_categories[node]:
        return np.floor(value) in trees.categories[slice(*trees.category_starts()[node : node + 2])]
    return float(value) > trees.threshold[node]


def leaf_of(trees, tree, row):
    root = node = trees.tree_starts[tree]
    while trees.left[node] != LEAF:
        node = root + trees.left[node] + goes_right(trees, node, row[trees.feature[node]])
    return node


def outputs_of(trees, tree):
    return slice(None) if trees.value.ndim == 2 else tree % trees.n_outputs


def walk(trees, row, rounds, start=None):
    scores = np.array(trees.base_scores if start is None else start)
    for tree in range(rounds.start * trees.trees_per_round, rounds.stop * trees.trees_per_round):
        scores[outputs_of(trees, tree)] += trees.value[leaf_of(trees, tree, row)]
    return scores
