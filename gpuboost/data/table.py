"""Reading X, whatever holds it, into a table of floats."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.arrays import (
    ColumnTable,
    as_device_array,
    detached,
    device_of,
    is_on_device,
    placed_like,
    to_host,
)
from gpuboost.backends.layout import Array
from gpuboost.backends.tables import SparseTable, kind_of
from gpuboost.data import sparse
from gpuboost.data.categories import codes_among, decoded_texts
from gpuboost.data.columns import Column, column_of
from gpuboost.data.encoding import Encoder, TextNotes
from gpuboost.data.frames import check_distinct_as_text, open_frame
from gpuboost.data.limits import MAX_CATEGORIES, MAX_ROWS, check_shape
from gpuboost.data.numbers import (
    LONGEST_EXACT,
    fits_float32,
    float_type,
    has_long_integers,
    is_marker,
    may_be_rounded,
    may_hide_marker,
)
from gpuboost.data.schema import Schema, read_feature_types

__all__ = ["Schema", "Table", "conform", "read_table", "read_values"]

_FLOATS: tuple[np.dtype, ...] = (np.dtype(np.float32), np.dtype(np.float64))
_CELLS_WORTH_COLUMNS = 2**20
_FEW_ROWS = 16


class Table(NamedTuple):
    """The fields after `values` are as in a Schema."""

    values: Array  # (n_rows, n_features) float32 or float64, on the host or the device; or a SparseTable
    feature_names: tuple[Any, ...] | None
    categories: dict[int, np.ndarray] = {}  # noqa: RUF012 - sorted, or in a declared order; such a column holds codes
    missing: float = np.nan  # what has been replaced by NaN
    times: tuple[int, ...] = ()
    origins: dict[int, float] = {}  # noqa: RUF012
    numerals: tuple[int, ...] = ()
    was_sparse: bool = False
    declared: dict[int, np.ndarray] = {}  # noqa: RUF012 - in the order of the frame's codes
    ordered: tuple[int, ...] = ()

    @property
    def kind(self) -> Any:
        return kind_of(self.values)

    def schema(self, owner: str) -> Schema:
        known = {name: getattr(self, name) for name in self._fields[1:]}
        known["declared"] = {index: values[:MAX_CATEGORIES] for index, values in self.declared.items()}
        return Schema(self.values.shape[1], owner=owner, **known)


def read_table(
    X: Any,
    name: str = "X",
    schema: Schema | None = None,
    *,
    missing: float | None = np.nan,
    feature_types: Sequence[str] | None = None,
    keeps_columns: bool = False,
    may_be_empty: bool = False,
    notes: TextNotes | None = None,
) -> Table:
    """Check X and bring it to floats, without a copy if it is a float32 or float64 array already.

    With a `schema`, the columns must be the same. They are put in its order and coded as it says, and its
    `missing` holds unless another is given. With `keeps_columns`, a large frame becomes a ColumnTable, which
    shares the frame's floats.
    """
    missing = _read_missing(missing, schema)
    if schema is not None and feature_types is None and _is_ready(X, schema, missing):
        return Table(X, schema.feature_names, numerals=schema.numerals)
    wants_numbers = schema is not None and schema.has_only_numbers()
    frame = None if type(X) is np.ndarray else open_frame(X, name, wants_numbers)
    is_sparse = frame is None and issparse(X)
    source: Any = frame or (X if is_sparse else _as_array(X, name))
    if may_be_empty and schema is not None and source.shape == (0,):  # an empty list of rows
        source = source.reshape(0, schema.n_features)
    check_shape(source.shape, name, may_be_empty)
    names, n_features, places = frame.names if frame else None, source.shape[1], None
    if schema is not None:
        places = schema.places_in(names, n_features, name)
        names = schema.feature_names or names
    elif names is not None:
        check_distinct_as_text(names, name)
    encoder = Encoder(name, names, schema, missing, read_feature_types(feature_types, n_features), notes)

    values: Array
    if source.shape[0] == 0:  # whose columns may have any type
        values = np.empty(source.shape, np.float32)
        values = values if frame or is_sparse else placed_like(values, source)
    elif is_sparse:
        values = _read_sparse(source, encoder, schema is not None and schema.absent_is_missing)
    elif frame is None:
        with device_of(source):
            values = _read_array(source, encoder)
    elif (array := frame.as_array()) is not None and not may_hide_marker(array, missing):
        values = _read_array(array if places is None else array[:, places], encoder)
    else:
        order = places or range(n_features)
        values = _read_columns(lambda index: frame.column(order[index]), n_features, encoder)
        values = values if keeps_columns and values.size > _CELLS_WORTH_COLUMNS else values.copy()
    found = (encoder.times, encoder.origins, encoder.numerals, is_sparse, encoder.declared)
    return Table(values, names, encoder.categories, missing, *found, encoder.ordered)


def read_values(X: Any, name: str, schema: Schema, missing: float | None = np.nan) -> Array:
    """The values of `read_table`, to predict from. Making a Table would be a tenth of one row's time."""
    if _is_ready(X, schema, missing):
        return X
    return read_table(X, name, schema, missing=missing, keeps_columns=True, may_be_empty=True).values


def _is_ready(X: Any, schema: Schema, missing: float | None) -> bool:
    """Whether reading X would change nothing."""
    return (
        type(X) is np.ndarray
        and X.dtype in _FLOATS
        and X.shape[1:] == (schema.n_features,)
        and 0 < len(X) <= MAX_ROWS
        and missing != missing
        and schema.missing != schema.missing
        and schema.has_only_numbers()
    )


def conform(table: Table, schema: Schema, name: str = "X", texts: Mapping[int, Column] = {}) -> Table:
    """A table that was read without `schema`, with its columns ordered and coded as that says.

    If they are so already, the result has the very same `values`. `texts` are the columns that became
    its numbers or dates, in case the schema has them as categories.
    """
    kind, n_features = table.kind, table.values.shape[1]
    if kind.is_batched:
        return _conform_batches(table, schema, name)
    places = schema.places_in(table.feature_names, n_features, name)
    order, values = places or range(n_features), kind.select_columns(places, schema.absent_is_missing)
    names = schema.feature_names or table.feature_names
    encoder = Encoder(name, names, schema, np.nan, {})

    def differs(index: int) -> bool:
        own, fitted = table.categories.get(order[index]), schema.categories.get(index)
        if own is not None and fitted is not None:
            return own.dtype != fitted.dtype or not np.array_equal(own, fitted)
        return (own is None, order[index] in table.times, table.origins.get(order[index])) != (
            fitted is None,
            index in schema.times,
            schema.origins.get(index),
        )

    def recode(index: int, column: Column) -> np.ndarray:
        if (
            order[index] in texts
            and index in schema.categories
            and schema.categories[index].dtype.kind == "U"
        ):
            return encoder.encode(index, texts[order[index]])
        column = _decoded(table, order[index], column)
        if index in schema.coded and order[index] in table.declared:
            declared = table.declared[order[index]]
            column = Column(codes_among(declared.astype(str) if column.is_text else declared, column, name))
        return encoder.encode(index, column)

    own = {*table.categories, *table.times, *table.origins}
    special = encoder.special_columns() | {index for index, place in enumerate(order) if place in own}
    if stale := set(filter(differs, special)):
        if kind.is_sparse:
            values = sparse.with_encoded(values, values.matrix, stale, recode)
        else:
            with device_of(values):
                values = _with_encoded(values, values, stale, recode)
    fitted = (schema.times, schema.origins, schema.numerals, table.was_sparse, schema.declared)
    return Table(values, names, schema.categories, table.missing, *fitted)


def _conform_batches(table: Table, schema: Schema, name: str) -> Table:
    batches, own = table.values, table._replace(values=None)
    gaps = np.full((1, batches.n_features), np.nan, batches.dtype)
    conformed = conform(own._replace(values=gaps), schema, name)
    if conformed.values is not gaps or schema.absent_is_missing:
        batches = batches.changed(lambda values: conform(own._replace(values=values), schema, name).values)
        batches = replace(batches, dtype=_FLOATS[1] if own.origins or schema.origins else batches.dtype)
    return conformed._replace(values=batches)


def _decoded(table: Table, index: int, column: Column) -> Column:
    """What the floats of one of the table's columns were read from."""
    if index in table.categories:
        known, floats = table.categories[index], column.by_row(column.values)
        if known.dtype.kind == "U":
            known, codes = decoded_texts(known, floats)
        else:
            codes = np.nan_to_num(floats, nan=-1).astype(np.intp)
        return Column(known, codes, is_categorical=index in table.declared)
    column = column.present()
    floats, origin = column.values.astype(np.float64), int(table.origins.get(index, 0))
    if index in table.times:
        whole, unit = np.floor(floats), "ns" if origin else "us"
        rest = np.rint((floats - whole) * (1e9 if origin else 1e6)).astype(f"m8[{unit}]")
        return column._replace(values=(whole.astype(np.int64) + origin).astype("M8[s]") + rest)
    if origin:
        integers = np.array([int(value) + origin for value in floats.tolist()], object)
        exact = column_of(integers)
        return column._replace(values=exact.values[exact.codes])
    return column


def _read_missing(missing: Any, schema: Schema | None) -> float:
    if missing is None or missing != missing:
        return np.nan if schema is None else schema.missing
    if not isinstance(missing, Real):
        raise ValueError(f"missing must be a number, got {missing!r}.")
    return float(missing)


def _as_array(X: Any, name: str) -> Array:
    if type(X) is np.ndarray:
        return X
    if is_on_device(X):
        return as_device_array(X)
    if isinstance(X, np.ma.MaskedArray):
        is_exact = X.dtype.kind in "biufc" and not has_long_integers(X.data)
        plain = X.data.astype(np.result_type(X.dtype, np.float32) if is_exact else object)
        plain[np.ma.getmaskarray(X)] = np.nan
        return plain
    if isinstance(X, list | tuple) and len(X) > _FEW_ROWS and _are_rows_with_text(X):
        return np.array(X, object)  # NumPy would give each cell the room of the longest
    try:
        is_dlpack_only = hasattr(X, "__dlpack__") and not hasattr(X, "__array__")
        array = (np.from_dlpack if is_dlpack_only else np.asarray)(detached(X))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must be a table with as many values in each row: {error}") from None
    if array.ndim == 0:
        raise ValueError(
            f"{name} must be a 2-D array, a data frame or a sparse matrix, got {type(X).__name__}."
        )
    # NumPy finds one type for all of a list, which can turn numbers to text and round long integers.
    if isinstance(X, list | tuple) and (array.dtype.kind in "US" or may_be_rounded(array)):
        return np.array(X, object)
    return array


def _are_rows_with_text(rows: Sequence[Any]) -> bool:
    if not {list, tuple}.issuperset(map(type, rows)) or len(set(map(len, rows))) > 1:
        return False
    return any(issubclass(kind, str | bytes) for kind in set(map(type, chain.from_iterable(rows))))


def _refuse_complex(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {dtype}.")


def _read_array(array: Array, encoder: Encoder) -> Array:
    special, values = encoder.special_columns(), array
    if array.dtype not in _FLOATS:
        _refuse_complex(array.dtype, encoder.name)
        if array.dtype.kind not in "biuf":
            return _read_columns(lambda index: column_of(array[:, index]), array.shape[1], encoder).copy()
        if has_long_integers(array):
            special |= {index for index in range(array.shape[1]) if has_long_integers(array[:, index])}
        values = array.astype(float_type(array.dtype))
    if encoder.missing == encoder.missing:
        values = values.copy() if values is array else values
        values[is_marker(array, encoder.missing)] = np.nan
    return _with_encoded(values, array, special, encoder.encode) if special else values


def _with_encoded(
    values: Array, source: Array, indices: Iterable[int], encode: Callable[[int, Column], np.ndarray]
) -> Array:
    """`values` with some columns replaced by what `encode` makes of those of `source`."""
    values = values.copy() if values is source else values
    for index in sorted(indices):
        floats = encode(index, Column(to_host(source[:, index])))
        if floats.itemsize > values.dtype.itemsize:
            values = values.astype(np.float64)
        values[:, index] = placed_like(floats, values)
    return values


def _read_sparse(X: Any, encoder: Encoder, absent_is_missing: bool) -> SparseTable:
    _refuse_complex(X.dtype, encoder.name)
    source = sparse.canonical(X)
    table = SparseTable(sparse.as_floats(source, encoder.missing))
    if absent_is_missing or encoder.missing == 0:
        table = replace(table, absent=np.nan)
    special = encoder.special_columns()
    if has_long_integers(source.data):
        special |= set(np.unique(source.indices[abs(table.matrix.data) >= LONGEST_EXACT]).tolist())
    return sparse.with_encoded(table, source, special, encoder.encode) if special else table


def _read_columns(column_at: Callable[[int], Column], n_features: int, encoder: Encoder) -> ColumnTable:
    """float32, unless that would round a value."""
    columns, dtype = [], _FLOATS[0]
    for index in range(n_features):
        try:
            column = column_at(index)
        except TypeError as error:
            raise TypeError(
                f"{encoder.label(index)} cannot be used: {error}. Each value in the argument must be a "
                "string, a real number or a time."
            ) from None
        floats = encoder.encode(index, column)
        if not fits_float32(floats):
            dtype = np.dtype(np.float64)
        elif floats is not column.values:  # a copy that was made here
            floats = floats.astype(np.float32, copy=False)
        columns.append(floats)
    return ColumnTable(columns, dtype)
