"""The names, types and codes of columns, as XGBoost shows and sets them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.tables import kind_of
from gpuboost.data.dataset import Dataset
from gpuboost.data.limits import MAX_CATEGORIES
from gpuboost.data.schema import read_feature_types
from gpuboost.data.table import Schema, Table


def read_names(names: Sequence[str] | None, n_features: int) -> tuple[str, ...] | None:
    if names is not None and not len(names) == len(set(map(str, names))) == n_features:
        n_different = len(set(map(str, names)))
        raise ValueError(f"feature_names must be {n_features} different names, got {n_different}.")
    return None if names is None else tuple(np.asarray(names, object).tolist())


def names_of(columns: Table | Schema) -> list[str] | None:
    return None if columns.feature_names is None else list(map(str, columns.feature_names))


def types_of(schema: Schema) -> list[str] | None:
    if schema.feature_names is None and not schema.categories:
        return None
    return ["c" if index in schema.categories else "float" for index in range(schema.n_features)]


def renamed(dataset: Dataset, names: Sequence[str] | None) -> Dataset:
    table = dataset.own_table()
    table = table._replace(feature_names=read_names(names, table.values.shape[1]))
    return replace(dataset.with_table(table), texts=dataset.own_texts())


def retyped(dataset: Dataset, types: Sequence[str]) -> Dataset:
    is_categorical = read_feature_types(types, dataset.table.values.shape[1])
    if {index for index in is_categorical if is_categorical[index]} == dataset.table.categories.keys():
        return dataset
    return dataset.read_again("feature_types", dataset.table.missing, types)


def with_all_codes(schema: Schema) -> Schema:
    """Room for any code in the columns of which an XGBoost file knew only those that its splits name."""
    return _with_counts(schema, dict.fromkeys(schema.coded, MAX_CATEGORIES))


def with_codes_of(dataset: Dataset, schema: Schema) -> Schema:
    """Room for the codes of these rows, and for a last one that stands for all that are out of range."""
    if not schema.coded:
        return schema
    values = dataset.conformed(with_all_codes(schema), "dtrain").values
    counts = {index: len(schema.categories[index]) for index in schema.coded}
    for block in values.blocks() if kind_of(values).is_batched else [values]:
        for index in counts:
            codes = to_host(kind_of(block).dense_columns(slice(index, index + 1)))
            counts[index] = max(counts[index], int(np.nanmax(codes, initial=0)) + 2)
    counts = {index: dataset.comm.highest(count) for index, count in counts.items()}
    for index, count in counts.items():
        if count > MAX_CATEGORIES:
            raise ValueError(
                f"The model takes codes in column {index}, and those to train on must be in "
                f"[0, {MAX_CATEGORIES - 1:,}). Use NaN for a missing value."
            )
    return _with_counts(schema, counts)


def _with_counts(schema: Schema, counts: dict[int, int]) -> Schema:
    codes = {index: np.arange(count, dtype=np.int32) for index, count in counts.items()}
    return schema._replace(categories=schema.categories | codes)
