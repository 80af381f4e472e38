"""The names, types and categories of columns, as XGBoost's files hold them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.data.limits import MAX_CATEGORIES, MAX_CATEGORY_CHARACTERS
from gpuboost.data.schema import Schema
from gpuboost.io.checks import of_type, require
from gpuboost.io.xgboost.numbers import integers
from gpuboost.model import Ensemble

_INTEGER_TYPES = dict(enumerate(map(np.dtype, ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]), start=9))
_TYPE_NUMBERS = {dtype: number for number, dtype in _INTEGER_TYPES.items()}
_LEAST_CODES = 255  # they fit the same bins as fewer would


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


def write_categories(categories: Mapping[int, np.ndarray], n_features: int) -> dict[str, Any]:
    """The model's "cats", from text or integers."""
    columns = [categories.get(index) for index in range(n_features if categories else 0)]
    sizes = [0 if values is None else len(values) for values in columns]
    orders = [values.argsort(kind="stable") for values in columns if values is not None]
    return {
        "enc": list(map(_write_values, columns)),
        "feature_segments": np.cumsum([0, *sizes] if sizes else [], dtype=np.int32),
        "sorted_idx": np.concatenate([np.empty(0, np.intp), *orders]).astype(np.int32),
    }


def _write_values(values: np.ndarray | None) -> dict[str, Any]:
    if values is not None and len(values) and values.dtype.kind in "iu":
        stored = values if values.dtype == np.uint8 else values.astype(f"i{values.itemsize}")
        return {"type": _TYPE_NUMBERS[values.dtype], "values": stored}
    texts = [] if values is None else [text.encode() for text in values.tolist()]
    data, offsets = b"".join(texts), np.cumsum([0, *map(len, texts)] if texts else [], dtype=np.int32)
    # Versions before 3.5 read "values". They order other characters than ASCII differently, and must fail.
    older = {"values": np.frombuffer(data, np.int8)} if data.isascii() else {}
    return {"offsets": offsets, "utf8_bytes": np.frombuffer(data, np.uint8)} | older
