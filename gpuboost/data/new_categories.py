"""Adding to a model's schema the categories that it first meets when its training is continued."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.data.categories import codes_among, find_categories
from gpuboost.data.columns import Column, as_text, column_of, is_missing_mark, only_numbers, parsed
from gpuboost.data.frames import open_frame
from gpuboost.data.limits import MAX_CATEGORIES
from gpuboost.data.numbers import is_marker
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table, read_table


def extended_by_input(schema: Schema, X: Any, missing: float | None = None) -> Schema:
    """`schema` with the new categories of X, which is not read yet."""
    if not schema.categories:
        return schema
    if (frame := open_frame(X, "X")) is not None:
        order = schema.places_in(frame.names, frame.shape[1], "X") or range(schema.n_features)
        return _extended(schema, lambda index: frame.column(order[index]), missing)
    values = read_table(X, schema=schema, missing=missing).kind  # which refuses what is no such table
    if values.is_sparse:
        return schema
    array = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(to_host(X))
    return _extended(schema, lambda index: column_of(array[:, index]), missing)


def extended_by_table(schema: Schema, table: Table) -> Schema:
    """`schema` with the new categories of a table that was read without it."""
    if not schema.categories or table.kind.is_sparse:
        return schema
    order = schema.places_in(table.feature_names, table.values.shape[1], "dtrain") or range(schema.n_features)

    def column_at(index: int) -> Column:
        if (own := table.categories.get(place := order[index])) is not None:
            return _listing(own)
        if place in table.times or place in table.origins:
            return Column(np.empty(0))
        blocks = table.values.blocks() if table.kind.is_batched else [table.kind.dense_columns([place])]
        column = place if table.kind.is_batched else 0
        return Column(np.concatenate([np.unique(to_host(block)[:, column]) for block in blocks]))

    return _extended(schema, column_at, None)


def _extended(schema: Schema, column_at: Callable[[int], Column], missing: float | None) -> Schema:
    """New categories come last, so that all codes keep their meaning."""
    categories, marker = dict(schema.categories), schema.missing if missing is None else missing
    for index in sorted(categories.keys() - schema.coded):
        label = f"Column {schema.feature_names[index] if schema.feature_names else index!r}"
        known, column = categories[index], column_at(index)
        if not (column.is_text or column.is_time):
            column = column.without(is_marker(column.values, marker))
        found = find_categories(column, label)
        new = found[np.isnan(codes_among(known, _listing(found), label))]
        if len(new := _typed_like(known, new)[: MAX_CATEGORIES - len(known)]):
            categories[index] = np.concatenate([known, new]) if len(known) else new
    return schema._replace(categories=categories)


def _listing(categories: np.ndarray) -> Column:
    values = categories.astype(object) if categories.dtype.kind == "U" else categories
    return Column(values, np.arange(len(values)), is_categorical=True, is_ordered=True)


def _typed_like(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    """A reader may give a later batch another type. A mark that meant missing so far still does."""
    if new.dtype.kind == "U":
        new = new[np.array([not is_missing_mark(text) for text in new.tolist()], bool)]
    if len(known) == 0 or len(new) == 0:
        return new
    if known.dtype.kind == "U":
        return new if new.dtype.kind == "U" else np.array(list(map(as_text, new)))
    if new.dtype.kind == "U":
        new = np.unique(parsed(only_numbers(_listing(new))).present().values)
    with np.errstate(invalid="ignore", over="ignore"):
        return narrow if ((narrow := new.astype(known.dtype)) == new).all() else new
