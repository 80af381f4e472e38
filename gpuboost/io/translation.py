"""Restating a model's splits for a program that reads plain numbers, and saying what it cannot be told."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.io.xgboost.numbers import need_float64
from gpuboost.model import LEAF, Ensemble

_MOST_NAMED = 5


def columns_named(schema: Schema, columns: Iterable[int]) -> str:
    """As "column(s) 'a', 'b'", for a message."""
    names = [repr(schema.feature_names[i] if schema.feature_names else i) for i in sorted(set(columns))]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"column(s) {', '.join(names[:_MOST_NAMED])}{more}"


def without_origins(trees: Ensemble, schema: Schema) -> Ensemble:
    """With thresholds on the columns' own values."""
    thresholds = trees.threshold.copy()
    for column, origin in schema.origins.items():
        thresholds[(trees.feature == column) & (trees.left != LEAF)] += origin
    return replace(trees, threshold=thresholds)


def split_columns(trees: Ensemble) -> set[int]:
    return set(np.unique(trees.feature[trees.left != LEAF]).tolist())


def number_caveats(
    trees: Ensemble | None, schema: Schema, target: str, is_float32: bool, remedy: str = ""
) -> Iterator[str]:
    """What `target` will make of numeric columns. The trees have their origins; a linear model has none."""
    used = set(range(schema.n_features)) if trees is None else split_columns(trees)
    if times := used & set(schema.times):
        yield f"{target} must be given the times in {columns_named(schema, times)} as seconds since 1970."
    if long := used & schema.origins.keys():
        yield (
            f"{target} will round the values of {columns_named(schema, long)}, which are too long for a "
            "float, so some predictions will differ. Subtract a constant from them before training."
        )
    if trees is None or not is_float32:
        return
    is_fine = need_float64(trees.threshold) & (trees.left != LEAF)
    if fine := set(trees.feature[is_fine].tolist()) - long - schema.categories.keys():
        yield (
            f"{target} will round its input to float32, but splits on {columns_named(schema, fine)} are "
            f"finer than that, so some rows may go the other way.{remedy}"
        )


def sends_zero_with_missing(trees: Ensemble, schema: Schema) -> bool:
    """Whether it is all the same if an absent entry is read as 0 or as missing."""
    zeros = {column: -origin for column, origin in schema.origins.items()}
    zeros |= {column: _code_of_zero(values) for column, values in schema.categories.items()}
    values = np.zeros(len(trees.left))
    for column, zero in zeros.items():
        values[trees.feature == column] = zero
    goes_left = values <= trees.threshold
    if trees.n_categories is not None and trees.categories is not None:
        owners = np.arange(len(values)).repeat(trees.n_categories)
        goes_left[owners] = True
        goes_left[owners[trees.categories == values[owners]]] = False
    return bool(((goes_left == trees.missing_left) | np.isnan(values) | (trees.left == LEAF)).all())


def _code_of_zero(categories: np.ndarray) -> float:
    has_zero = categories.dtype.kind in "biuf" and 0 in categories
    return float((categories == 0).argmax()) if has_zero else np.nan


def by_value(trees: Ensemble, values: Mapping[int, np.ndarray]) -> Ensemble:
    """The same trees for a table whose columns hold `values[column][code]` in place of each code.

    A value that is in no set goes left, and an unseen one should go as missing values do. So where those
    go right, the children trade places.
    """
    firsts = trees.category_starts()
    codes = np.empty(0, np.int32) if trees.categories is None else trees.categories
    sets = {node: codes[firsts[node] : firsts[node + 1]] for node in np.flatnonzero(np.diff(firsts)).tolist()}
    nodes = np.flatnonzero((trees.left != LEAF) & np.isin(trees.feature, list(values)))
    for node in nodes.tolist():
        known = values[trees.feature[node]]
        all_codes = np.arange(len(known))
        goes_right = np.isin(all_codes, sets[node]) if node in sets else all_codes > trees.threshold[node]
        sets[node] = np.sort(known[goes_right == trees.missing_left[node]]).astype(np.int32)

    sizes, order = np.zeros(len(trees.left), np.int32), np.arange(len(trees.left))
    sizes[list(sets)] = list(map(len, sets.values()))
    turned = nodes[~trees.missing_left[nodes]]
    left = trees.tree_starts[trees.tree_of_nodes()[turned]] + trees.left[turned]
    order[left], order[left + 1] = left + 1, left
    arrays = trees.node_arrays() | {"n_categories": sizes}
    arrays |= {name: arrays[name].copy() for name in ("missing_left", "threshold")}
    arrays["missing_left"][nodes], arrays["threshold"][nodes] = True, np.where(sizes[nodes], 0.0, np.inf)
    moved: dict[str, Any] = {name: array[order] for name, array in arrays.items()}
    in_order = [sets[node] for node in order[sizes[order] > 0].tolist()]
    return replace(trees, categories=np.concatenate([codes[:0], *in_order]), **moved)
