"""An Ensemble as XGBoost's trees."""

from typing import Any

import numpy as np

from gpuboost.io.xgboost.numbers import conditions_of, to_float32
from gpuboost.model import LEAF, Ensemble

_NO_PARENT = 2**31 - 1


def write_trees(trees: Ensemble, num_parallel_tree: int) -> dict[str, Any]:
    """The "model" of a "gbtree", but for its categories. Each tree must add to one output."""
    splits, starts = trees.left != LEAF, trees.tree_starts
    roots, values = starts[trees.tree_of_nodes()], to_float32(trees.value)
    if (np.isinf(values) & np.isfinite(trees.value) & ~splits).any():
        raise ValueError("XGBoost's files hold float32, and a leaf is beyond its range. Use gpuboost.save.")
    nodes, parents = np.flatnonzero(splits), np.full(len(splits), _NO_PARENT, np.int32)
    children = roots[nodes] + trees.left[nodes]
    parents[children] = parents[children + 1] = nodes - roots[nodes]
    firsts = trees.category_starts()
    sizes, codes = np.diff(firsts), np.empty(0, np.int32) if trees.categories is None else trees.categories
    per_node = {
        "base_weights": values,
        "default_left": trees.missing_left.astype(np.uint8),
        "left_children": trees.left,
        "loss_changes": to_float32(trees.gain),
        "parents": parents,
        "right_children": trees.left + splits,
        "split_conditions": np.where(splits, conditions_of(trees.threshold), values),
        "split_indices": trees.feature,
        "split_type": (sizes > 0).astype(np.uint8),
        "sum_hessian": to_float32(trees.cover),
    }

    def tree(number: int, first: int, stop: int) -> dict[str, Any]:
        by_category = np.flatnonzero(sizes[first:stop])
        return {name: array[first:stop] for name, array in per_node.items()} | {
            "categories": codes[firsts[first] : firsts[stop]],
            "categories_nodes": by_category.astype(np.int32),
            "categories_segments": firsts[first + by_category] - firsts[first],
            "categories_sizes": sizes[first + by_category],
            "id": number,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(trees.n_features),
                "num_nodes": str(stop - first),
                "size_leaf_vector": "1",
            },
        }

    order = np.arange(trees.n_trees).reshape(-1, num_parallel_tree, trees.n_outputs).swapaxes(1, 2).ravel()
    return {
        "gbtree_model_param": {"num_parallel_tree": str(num_parallel_tree), "num_trees": str(trees.n_trees)},
        "iteration_indptr": list(range(0, trees.n_trees + 1, num_parallel_tree * trees.n_outputs)),
        "tree_info": (order % trees.n_outputs).tolist(),
        "trees": [tree(number, *starts[index : index + 2].tolist()) for number, index in enumerate(order)],
    }
