"""The names, types and categories of columns, as XGBoost's files hold them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.data.limits import MAX_CATEGORIES, MAX_CATEGORY_CHARACTERS
from gpuboost.data.schema import Schema
from gpuboost.io.checks import of_type, require
from gpuboost.io.xgboost.numbers import integers
from gpuboost.model import LEAF, Ensemble

_INTEGER_TYPES = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), start=9))
_TYPE_NUMBERS = {dtype: number for number, dtype in _INTEGER_TYPES.items()}
_LEAST_CODES = 255  # they fit the same bins as fewer would
MOST_OWN_CODES = 2**20  # in XGBoost, a split has a bit for each code up to its highest


def read_columns(learner: Mapping[str, Any], cats: Any, n_features: int, trees: Ensemble | None) -> Schema:
    """`cats` is empty unless XGBoost 3.1 or later saw a data frame. Other files know only codes."""
    names, types = (of_type(learner.get(key, []), list, key) for key in ("feature_names", "feature_types"))
    encodings = cats["enc"] if cats else []
    require(
        all(len(each) in (0, n_features) for each in (names, types, encodings)),
        f"its feature names, types or categories are not those of {n_features} features",
    )
    require(all(isinstance(name, str) for name in names), "a feature's name is not text")
    categories = {index: values for index, each in enumerate(encodings) if len(values := _read_values(each))}

    highest = {index: 0 for index, kind in enumerate(types) if kind == "c"}
    if trees is not None and trees.categories is not None and trees.n_categories is not None:
        features, places = np.unique(trees.feature.repeat(trees.n_categories), return_inverse=True)
        np.maximum.at(tops := np.zeros(len(features), np.int32), places, trees.categories)
        highest |= dict(zip(features.tolist(), tops.tolist(), strict=True))
    # One more code stands for all that no split names.
    codes, coded = np.arange(MAX_CATEGORIES, dtype=np.int32), sorted(highest.keys() - categories.keys())
    declared = dict(categories)
    categories |= {index: codes[: max(highest[index] + 2, _LEAST_CODES)] for index in coded}
    return Schema(
        n_features,
        tuple(names) or None,
        "Booster",
        categories,
        absent_is_missing=True,
        coded=tuple(coded),
        declared=declared,
    )


def _read_values(encoding: Mapping[str, Any]) -> np.ndarray:
    if "offsets" not in encoding:
        require(encoding["type"] in _INTEGER_TYPES, "a column's categories are neither text nor integers")
        return integers(encoding["values"], "a column's categories").astype(_INTEGER_TYPES[encoding["type"]])
    offsets = integers(encoding["offsets"], "offsets")
    text = integers(encoding["utf8_bytes" if "utf8_bytes" in encoding else "values"], "a category's text")
    lengths = np.diff(offsets)
    require(
        ((offsets >= 0) & (offsets <= len(text))).all() and (lengths >= 0).all(),
        "the offsets of a column's categories are out of range",
    )
    require(
        len(lengths) * lengths.max(initial=0) <= 4 * MAX_CATEGORY_CHARACTERS, "its categories are too long"
    )
    data = text.astype(np.uint8).tobytes()
    return np.array([data[first:stop].decode() for first, stop in pairwise(offsets.tolist())], str)


def write_categories(trees: Ensemble, schema: Schema, by_value: bool) -> tuple[Ensemble, dict[str, Any]]:
    """The trees with the codes that XGBoost will see, and the model's "cats"."""
    own, named = (_own_codes(schema), _named(schema)) if by_value else ({}, {})
    counts = {column: len(values) for column, values in schema.categories.items()}
    # The categories that no row had come last, and must go as missing values do.
    codes = own | {
        column: np.arange(counts[column]) for column in named if len(named[column]) > counts[column]
    }
    if named:  # XGBoost wants the values of all categorical columns, or of none
        counts |= {column: int(values.max(initial=0)) + 1 for column, values in own.items()}
        named = {column: np.arange(n) for column, n in counts.items()} | named
    columns = [named.get(index) for index in range(schema.n_features if named else 0)]
    sizes = [0 if values is None else len(values) for values in columns]
    orders = [values.argsort(kind="stable") for values in columns if values is not None]
    return _recoded(trees, codes) if codes else trees, {
        "enc": list(map(_write_values, columns)),
        "feature_segments": np.cumsum([0, *sizes] if sizes else [], dtype=np.int32),
        "sorted_idx": np.concatenate([np.empty(0, np.intp), *orders]).astype(np.int32),
    }


def known_only_by_code(schema: Schema) -> set[int]:
    """The categorical columns whose values XGBoost cannot be told."""
    return schema.categories.keys() - {*_named(schema), *_own_codes(schema), *schema.coded}


def _write_values(values: np.ndarray | None) -> dict[str, Any]:
    if values is not None and len(values) and values.dtype.kind in "iu":
        stored = values if values.dtype == np.uint8 else values.astype(f"i{values.itemsize}")
        return {"type": _TYPE_NUMBERS[values.dtype], "values": stored}
    texts = [] if values is None else [text.encode() for text in values.tolist()]
    data, offsets = b"".join(texts), np.cumsum([0, *map(len, texts)] if texts else [], dtype=np.int32)
    # Versions before 3.5 read "values". They order other characters than ASCII differently, and must fail.
    older = {"values": np.frombuffer(data, np.int8)} if data.isascii() else {}
    return {"offsets": offsets, "utf8_bytes": np.frombuffer(data, np.uint8)} | older


def _named(schema: Schema) -> dict[int, np.ndarray]:
    """The categories that XGBoost will match by value. It refuses a frame that declares any other."""
    named = {}
    for column, values in schema.categories.items():
        is_text = values.dtype.kind == "U"
        if is_text or (values.dtype.kind in "iu" and column in schema.declared):
            declared = schema.declared.get(column, values).astype(str if is_text else values.dtype)
            named[column] = np.append(values, np.setdiff1d(declared, values))
    return named


def _own_codes(schema: Schema) -> dict[int, np.ndarray]:
    """The categories that XGBoost will take for codes, because they come as plain numbers."""
    return {
        column: values.astype(np.int32)
        for column, values in schema.categories.items()
        if values.dtype.kind in ("bf" if column in schema.declared else "bfiu") and column not in schema.coded
        if ((values >= 0) & (values < np.float64(MOST_OWN_CODES))).all() and not (values % 1).any()
    }


def _recoded(trees: Ensemble, values: Mapping[int, np.ndarray]) -> Ensemble:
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
