"""Reading X into a float array."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.arrays import as_device_array, is_on_device
from gpuboost.backends.layout import Array
from gpuboost.data.targets import is_missing_value

MAX_ROWS = 2**31 - 2**20


class Table(NamedTuple):
    values: Array  # (n_rows, n_features) float32 or float64, on the host or the device; NaN is missing
    feature_names: tuple[Any, ...] | None


class Schema(NamedTuple):
    """What a model knows about the columns that it was fitted on."""

    n_features: int
    feature_names: tuple[Any, ...] | None
    owner: str  # the estimator's name, for messages


def read_table(X: Any, name: str = "X", schema: Schema | None = None) -> Table:
    """Check X, copying it only if it is not already a float32 or float64 array.

    With a `schema`, the columns must be the same, and those of a data frame are put in its order.
    """
    if issparse(X):
        raise TypeError(f"{name} is a sparse matrix, which is not supported. Pass {name}.toarray().")
    if nw.dependencies.is_into_dataframe(X):
        table = _read_frame(X, name, schema)
    else:
        table = Table(_read_array(X, name), None)

    n_rows, n_features = shape = table.values.shape
    if n_rows == 0 or n_features == 0:
        what = "sample(s)" if n_rows == 0 else "feature(s)"
        raise ValueError(f"{name} has 0 {what} (shape={shape}) while a minimum of 1 is required.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"{name} has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if schema is not None and n_features != schema.n_features:
        raise ValueError(
            f"{name} has {n_features} features, but {schema.owner} is expecting {schema.n_features} "
            "features as input."
        )
    return table


def _read_array(X: Any, name: str) -> Array:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
    try:
        values = as_device_array(X) if is_on_device(X) else np.asarray(X)
        if values.dtype.kind == "O":
            values = np.where(np.vectorize(is_missing_value, [bool])(values), np.nan, values)
        if values.dtype.kind in "OUS":
            values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be a table of numbers: {error}") from None
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {values.dtype}.")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a table of numbers, but has dtype {values.dtype}.")
    if values.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, but has shape {values.shape}. Reshape your data with "
            ".reshape(-1, 1) for one feature or .reshape(1, -1) for one row."
        )
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)


def _read_frame(X: Any, name: str, schema: Schema | None) -> Table:
    frame = nw.from_native(X, eager_only=True)
    columns = frame.columns
    if schema is not None and schema.feature_names not in (None, tuple(columns)):
        fitted = schema.feature_names or ()
        # A frame made from a bare array has only positions for names, which say nothing against named ones.
        positions = tuple(range(len(fitted)))
        if set(fitted) == set(columns) or positions not in (fitted, tuple(columns)):
            _check_same_columns(columns, schema, name)
            places = {column: place for place, column in enumerate(columns)}
            frame = frame[:, [places[column] for column in fitted]]

    dtypes = frame.schema
    for place, (column, dtype) in enumerate(dtypes.items()):
        # A column of nothing but nulls, as in a single row, can have any type.
        if not (dtype.is_numeric() or dtype == nw.Boolean or frame[:, place].is_null().all()):
            raise ValueError(
                f"Column {column!r} of {name} has type {dtype}. Encode it as numbers, for example with "
                "sklearn.preprocessing.OrdinalEncoder."
            )
    fits_float32 = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)
    is_narrow = all(dtype in fits_float32 for dtype in dtypes.values())
    if not nw.dependencies.is_pandas_dataframe(native := frame.to_native()):
        values = frame.select(nw.all().cast(nw.Float32 if is_narrow else nw.Float64)).to_numpy()
    elif all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes.values()):
        # A view, if the frame is one block of floats.
        values = native.to_numpy(np.float32 if is_narrow else np.float64, na_value=np.nan)
    else:
        values = native.to_numpy(object, na_value=np.nan).astype(np.float64)
    return Table(values, tuple(dtypes))


def _check_same_columns(columns: list[str], schema: Schema, name: str) -> None:
    fitted = schema.feature_names or ()
    faults = [
        f"{label}: {sorted(names, key=str)}"
        for label, names in [("missing", set(fitted) - set(columns)), ("unseen", set(columns) - set(fitted))]
        if names
    ]
    if faults:
        raise ValueError(f"The columns of {name} are not those seen in fit ({'; '.join(faults)}).")
