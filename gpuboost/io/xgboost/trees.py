"""An Ensemble to and from XGBoost's trees."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from gpuboost.data.limits import MAX_CATEGORIES
from gpuboost.io.checks import all_below, require
from gpuboost.io.thresholds import conditions_of, thresholds_of, to_float32
from gpuboost.io.xgboost.numbers import floats, integer_setting, integers
from gpuboost.model import LEAF, Ensemble

Tree: TypeAlias = Mapping[str, Any]

_NO_PARENT = 2**31 - 1
_FIELDS = {
    "left_children": integers,
    "right_children": integers,
    "split_indices": integers,
    "default_left": integers,
    "split_conditions": floats,  # at a leaf, its value
    "loss_changes": floats,
    "sum_hessian": floats,
}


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

    order = trees.by_output(num_parallel_tree).ravel()
    return {
        "gbtree_model_param": {"num_parallel_tree": str(num_parallel_tree), "num_trees": str(trees.n_trees)},
        "iteration_indptr": list(range(0, trees.n_trees + 1, num_parallel_tree * trees.n_outputs)),
        "tree_info": (order % trees.n_outputs).tolist(),
        "trees": [tree(number, *starts[index : index + 2].tolist()) for number, index in enumerate(order)],
    }


def read_trees(
    model: Mapping[str, Any], weights: Any, n_features: int, base_scores: np.ndarray
) -> tuple[Ensemble, np.ndarray | None]:
    """The trees of a "gbtree" model, and if dart's `weights` are given, those in the same order."""
    given, outputs = model["trees"], integers(model["tree_info"], "tree_info")
    scales = np.ones(len(given)) if weights is None else floats(weights, "weight_drop")
    n_trees = integer_setting(model["gbtree_model_param"], "num_trees")
    require(
        n_trees == len(given) == len(outputs) == len(scales),
        f"num_trees, tree_info or weight_drop disagrees with its {len(given)} trees",
    )
    require(all_below(outputs, len(base_scores)), "tree_info names an output that the model does not have")
    by_output: list[list[tuple[Tree, float]]] = [[] for _ in base_scores]
    for tree, first, scale in zip(given, outputs.tolist(), scales.tolist(), strict=True):
        for output, part in enumerate(_by_output(tree, len(base_scores)), first):
            by_output[output].append((part, scale))
    require(len(set(map(len, by_output))) == 1, "its outputs have different numbers of trees")
    # XGBoost keeps a round's parallel trees together for each output. Here the outputs take turns.
    pairs = [pair for turn in zip(*by_output, strict=True) for pair in turn]
    trees = _joined([tree for tree, _ in pairs], n_features, base_scores)
    scales = np.array([scale for _, scale in pairs])
    with np.errstate(invalid="ignore"):
        trees = replace(trees, value=_with_means(trees) * scales[trees.tree_of_nodes()])
    return trees, None if weights is None else scales


def _by_output(tree: Tree, n_outputs: int) -> Iterator[Tree]:
    """A tree with vectors in its leaves becomes one for each output."""
    width, n_nodes = integer_setting(tree["tree_param"], "size_leaf_vector", 1), len(tree["left_children"])
    if width <= 1:
        yield tree
        return
    require(width == n_outputs, f"a leaf has {width} values, but the model has {n_outputs} outputs")
    is_leaf = integers(tree["left_children"], "left_children") == LEAF
    if "leaf_weights" in tree:  # a leaf then has its place among them where a right child would be
        vectors = floats(tree["leaf_weights"], "leaf_weights").reshape(-1, width)
        places = integers(tree["right_children"], "right_children") * is_leaf
        require(len(vectors) >= n_nodes // 2 and all_below(places, len(vectors)), "a leaf has no values")
        vectors = vectors[places]
    else:
        vectors = floats(tree["base_weights"], "base_weights").reshape(n_nodes, width)
    unknown = {"loss_changes": np.zeros(n_nodes), "sum_hessian": np.zeros(n_nodes)}
    conditions = floats(tree["split_conditions"], "split_conditions")
    for values in vectors.T:
        yield {**unknown, **tree, "split_conditions": np.where(is_leaf, values, conditions)}


def _joined(trees: Sequence[Tree], n_features: int, base_scores: np.ndarray) -> Ensemble:
    sizes = [integer_setting(tree["tree_param"], "num_nodes") for tree in trees]
    fields = {}
    for name, read in _FIELDS.items():
        parts = [read(tree[name], name) for tree in trees]
        require(all(sizes) and list(map(len, parts)) == sizes, f"a tree's {name} disagrees with num_nodes")
        fields[name] = np.concatenate([read([], name), *parts])
    starts = np.cumsum([0, *sizes])
    owners = np.arange(len(trees)).repeat(sizes)
    order = _order_of_nodes(starts, owners, fields["left_children"], fields["right_children"])
    places = np.zeros(starts[-1], np.int64)
    places[order] = np.arange(len(order))
    fields, roots = {name: values[order] for name, values in fields.items()}, starts[owners[order]]

    splits, conditions = fields["left_children"] != LEAF, fields["split_conditions"]
    features = fields["split_indices"] * splits
    require(all_below(features, n_features), "a split's feature is out of range")
    all_sets = {
        first + node: codes
        for first, tree in zip(starts.tolist(), trees, strict=False)
        for node, codes in _sets(tree)
    }
    by_category = np.flatnonzero(np.isin(order, list(all_sets)) & splits)
    sets = [all_sets[node] for node in order[by_category].tolist()]
    n_categories = np.zeros(len(order), np.int32)
    thresholds = np.where(splits, thresholds_of(conditions), 0.0)
    n_categories[by_category] = list(map(len, sets))
    thresholds[by_category] = np.where(n_categories[by_category], 0.0, np.inf)  # no set holds any value
    has_sets = n_categories.any()
    return Ensemble(
        n_features=n_features,
        base_scores=base_scores,
        tree_starts=np.append(places[starts[:-1]], len(order)),
        left=np.where(splits, places[roots + fields["left_children"]] - places[roots], LEAF).astype(np.int32),
        feature=features.astype(np.int32),
        threshold=thresholds,
        missing_left=(fields["default_left"] != 0) & splits,
        value=np.where(splits, 0.0, conditions),
        gain=np.where(splits, fields["loss_changes"], 0.0),
        cover=fields["sum_hessian"],
        n_categories=n_categories if has_sets else None,
        categories=np.concatenate(sets).astype(np.int32) if has_sets else None,
    )


def _order_of_nodes(
    starts: np.ndarray, owners: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """The nodes that rows can reach, with siblings side by side. They keep their order if that will do."""
    levels, n_seen, sizes = [starts[:-1]], len(starts) - 1, np.diff(starts)
    while len(splits := levels[-1][left[levels[-1]] != LEAF]):
        children, trees = np.stack([left[splits], right[splits]], axis=1), owners[splits, None]
        require(all_below(children, sizes[trees]), "a child index is out of range")
        levels.append((starts[trees] + children).ravel())
        n_seen += children.size
        require(n_seen <= len(left), "a tree has a cycle, or a node with two parents")
    order = np.concatenate(levels)
    require(np.bincount(order, minlength=1).max() <= 1, "a node has two parents")
    splits = order[left[order] != LEAF]
    if (right[splits] == left[splits] + 1).all():
        return np.sort(order)
    return order[owners[order].argsort(kind="stable")]


def _sets(tree: Tree) -> Iterator[tuple[int, np.ndarray]]:
    """Each node that splits by category, and the codes that go right."""
    codes, nodes, firsts, sizes = (
        integers(tree.get(f"categories{part}", []), f"categories{part}")
        for part in ("", "_nodes", "_segments", "_sizes")
    )
    marked = np.flatnonzero(integers(tree.get("split_type", []), "split_type"))
    require(np.array_equal(marked, nodes), "split_type disagrees with categories_nodes")
    if not len(nodes):
        return
    require(
        all_below(nodes, len(tree["left_children"]))
        and all_below(sizes, len(codes) + 1)
        and all_below(firsts, len(codes) + 1 - sizes)
        and sizes.sum() <= len(codes),
        "a split's categories are out of range",
    )
    require(all_below(codes, MAX_CATEGORIES - 1), f"a category's code is not in [0, {MAX_CATEGORIES - 1:,})")
    for node, first, size in zip(nodes.tolist(), firsts.tolist(), sizes.tolist(), strict=True):
        yield node, np.unique(codes[first : first + size])


def _with_means(trees: Ensemble) -> np.ndarray:
    """The leaves' values, and their means above them. XGBoost's own lack the learning rate there."""
    values, cover = trees.value.copy(), trees.cover
    for nodes, left, _ in reversed(list(trees.levels())):
        total = cover[left] + cover[left + 1]
        share = np.divide(cover[left], total, out=np.full(len(nodes), 0.5), where=total > 0)
        values[nodes] = share * values[left] + (1 - share) * values[left + 1]
    return values
