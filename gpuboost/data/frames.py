"""The columns of data frames: pandas' own way, and all others' through narwhals."""

from collections import Counter
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.data.columns import Column, column_of, column_of_distinct
from gpuboost.data.numbers import may_be_rounded

_FEW_CELLS = 2**12  # of a frame that is quicker to convert whole than by column


class PandasFrame:
    def __init__(self, frame: Any, wants_numbers: bool) -> None:
        self._frame, self.shape, self.names = frame, frame.shape, tuple(frame.columns.tolist())
        self._wants_numbers = wants_numbers
        self._series: list[Any] = []

    def as_array(self) -> np.ndarray | None:
        """All columns at once, where that copies nothing or little."""
        is_small, values = self.shape[0] * self.shape[1] <= _FEW_CELLS, None
        if is_small and self._wants_numbers:  # asking for the types takes longer than a prediction
            # Only floats will do: pandas makes up an integer for a gap among categories that are integers.
            with np.errstate(invalid="ignore"):
                values = self._frame.to_numpy()
            if values.dtype.kind == "f":
                return _unless_rounded(values)
        dtypes = set(self._frame.dtypes.tolist())
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
        if values is not None and values.dtype.kind != "O":
            return values
        if is_small:
            return _unless_rounded(self._frame.to_numpy(dtypes.pop() if len(dtypes) == 1 else np.float64))
        # A slice of one block of values is a view of it, and so shares memory with the next such slice.
        is_one_block = np.may_share_memory(self._frame.iloc[:2].to_numpy(), self._frame.iloc[:2].to_numpy())
        return self._frame.to_numpy() if is_one_block and dtypes.pop().kind == "f" else None

    def column(self, place: int) -> Column:
        self._series = self._series or [series for _, series in self._frame.items()]
        return _pandas_column(self._series[place].array)


class OtherFrame:
    def __init__(self, frame: Any) -> None:
        self._frame = nw.from_native(frame, eager_only=True)
        self.shape, self.names = self._frame.shape, tuple(self._frame.columns)

    def as_array(self) -> np.ndarray | None:
        if self.shape[0] * self.shape[1] > _FEW_CELLS:
            return None
        if not all(map(_has_numpy_number, self._frame.schema.values())):
            return None
        return _unless_rounded(self._frame.to_numpy())

    def column(self, place: int) -> Column:
        return _narwhals_column(self._frame.get_column(self.names[place]))


def _has_numpy_number(dtype: Any) -> bool:
    return dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128))


def _unless_rounded(values: np.ndarray) -> np.ndarray | None:
    return None if values.dtype.kind == "O" or may_be_rounded(values) else values


def open_frame(X: Any, name: str, wants_numbers: bool = False) -> PandasFrame | OtherFrame | None:
    """None if X is no data frame. A model `wants_numbers` if it takes all columns as such, of any type."""
    X = X.to_native() if nw.dependencies.is_narwhals_dataframe(X) else X
    if nw.dependencies.is_pandas_dataframe(X):
        frame: PandasFrame | OtherFrame = PandasFrame(X, wants_numbers)
    elif nw.dependencies.is_polars_lazyframe(X):
        raise TypeError(f"{name} is a LazyFrame. Pass {name}.collect().")
    elif (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        frame = OtherFrame(arrow.Table.from_batches([X]))
    elif nw.dependencies.is_into_dataframe(X):
        frame = OtherFrame(X)
    else:
        return None
    if len(set(frame.names)) < len(frame.names):
        repeated = [column for column, count in Counter(frame.names).items() if count > 1]
        raise ValueError(f"{name} has several columns named {repeated[0]!r}. Give each its own name.")
    return frame


def check_distinct_as_text(names: tuple[Any, ...], name: str) -> None:
    """Importances, dumps and files name a column by its text."""
    firsts: dict[str, Any] = {}
    for column in names if set(map(type, names)) != {str} else ():
        if (first := firsts.setdefault(str(column), column)) is not column:
            raise ValueError(f"{name} has columns named {first!r} and {column!r}. Give each its own name.")


def _pandas_column(array: Any) -> Column:
    pandas, dtype = nw.dependencies.get_pandas(), array.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return _pandas_column(array.categories.array).as_categories_of(array.codes, dtype.ordered)
    if isinstance(dtype, pandas.ArrowDtype):
        return _narwhals_column(nw.from_native(array.__arrow_array__(), series_only=True))
    if isinstance(dtype, pandas.PeriodDtype):
        return Column(np.asarray(array.to_timestamp()))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return Column(np.asarray(array.tz_convert(None)))
    if dtype.kind == "O":
        codes, distinct = array.factorize()
        return column_of_distinct(np.asarray(distinct, object), codes)
    if isinstance(array, pandas.arrays.IntegerArray | pandas.arrays.BooleanArray):
        return Column.around_nulls(array.dropna().to_numpy(dtype.numpy_dtype), array.isna())
    if isinstance(array, pandas.arrays.FloatingArray):
        return Column(array.to_numpy(dtype.numpy_dtype, na_value=np.nan))
    return column_of(np.asarray(array))


def _plain_arrow(array: Any) -> Any:
    """Most of Arrow's functions take neither views nor runs."""
    arrow, kind = nw.dependencies.get_pyarrow(), array.type
    plain = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    if arrow.types.is_run_end_encoded(kind):
        return _plain_arrow(import_module("pyarrow.compute").run_end_decode(array))
    if arrow.types.is_dictionary(kind) and (values := plain.get(str(kind.value_type))):
        return array.cast(arrow.dictionary(kind.index_type, values, kind.ordered))
    return array.cast(plain[str(kind)]) if str(kind) in plain else array


def _narwhals_column(series: nw.Series[Any]) -> Column:
    if series.implementation.is_pyarrow():
        given = series.to_native()
        series = (
            series if (plain := _plain_arrow(given)) is given else nw.from_native(plain, series_only=True)
        )
    dtype, native = series.dtype, series.to_native()
    if dtype in (nw.Categorical, nw.Enum) and series.implementation.is_pyarrow():
        whole = native.unify_dictionaries().combine_chunks()
        known = nw.from_native(
            nw.dependencies.get_pyarrow().chunked_array([whole.dictionary]), series_only=True
        )
        codes = whole.indices.cast("int64").fill_null(-1).to_numpy()
        return _narwhals_column(known).as_categories_of(codes, native.type.ordered)
    if isinstance(dtype, nw.Enum):
        return _text_column(series.cast(nw.String), list(dtype.categories))._replace(
            is_categorical=True, is_ordered=True, has_declared_codes=True
        )
    if dtype == nw.Categorical:
        return _narwhals_column(series.cast(nw.String))._replace(is_categorical=True)
    if dtype == nw.String:
        return _text_column(series, series.drop_nulls().unique().to_list())
    if dtype.is_nested():
        raise TypeError(f"its type is {dtype}")
    if dtype == nw.Decimal:
        series = series.cast(nw.Float64)
    elif dtype == nw.Datetime:
        series = series.dt.convert_time_zone("UTC") if dtype.time_zone else series  # type: ignore[attr-defined]
    elif not (_has_numpy_number(dtype) or dtype in (nw.Boolean, nw.Date, nw.Duration)):
        return column_of(np.fromiter(series.to_list(), object))
    if series.dtype.is_float() or series.null_count() == 0:
        return column_of(series.to_numpy())
    return Column.around_nulls(series.drop_nulls().to_numpy(), series.is_null().to_numpy())


def _text_column(series: nw.Series[Any], texts: list[str]) -> Column:
    codes = np.full(len(series), -1)
    if len(present := series.drop_nulls()):
        places = present.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int64)
        codes[~series.is_null().to_numpy()] = places.to_numpy()
    return Column(np.fromiter(texts, object), codes)
