"""The names and types of columns, as XGBoost shows and sets them."""

from collections.abc import Sequence

import numpy as np

from gpuboost.data.schema import read_feature_types
from gpuboost.data.table import Schema, Table
from gpuboost.training.xgb.rows import Rows


def read_names(names: Sequence[str] | None, n_features: int) -> tuple[str, ...] | None:
    if names is not None and not len(names) == len(set(names)) == n_features:
        raise ValueError(f"feature_names must be {n_features} different names, got {len(set(names))}.")
    return None if names is None else tuple(np.asarray(names, object).tolist())


def names_of(columns: Table | Schema) -> list[str] | None:
    return None if columns.feature_names is None else list(map(str, columns.feature_names))


def types_of(schema: Schema) -> list[str] | None:
    if schema.feature_names is None and not schema.categories:
        return None
    return ["c" if index in schema.categories else "float" for index in range(schema.n_features)]


def renamed(rows: Rows, names: Sequence[str] | None) -> Rows:
    table = rows.own_table()
    return rows.with_table(table._replace(feature_names=read_names(names, table.values.shape[1])))


def retyped(rows: Rows, types: Sequence[str]) -> Rows:
    is_categorical = read_feature_types(types, rows.table.values.shape[1])
    if {index for index in is_categorical if is_categorical[index]} == rows.table.categories.keys():
        return rows
    return rows.read_again("feature_types", rows.table.missing, types)
