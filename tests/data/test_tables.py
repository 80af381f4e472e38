"""Frames, lists and sparse matrices as tables of floats. No model is fitted here."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from gpuboost.data.table import conform, read_table

NAN = np.nan
pytestmark = pytest.mark.filterwarnings("error")


def in_pandas(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def in_polars(values, dtype=None):
    return pl.DataFrame({"x": pl.Series(values, dtype=dtype)})


def in_arrow(values, dtype=None):
    return pa.table({"x": pa.chunked_array([pa.array(part, dtype) for part in (values[:1], values[1:])])})


def floats_of(table):
    values = table.kind.to_dense()
    return values.astype(float)


def assert_reads_as(fitted, X, expected):
    """Both at once, and first on its own as a DMatrix is."""
    schema = read_table(fitted).schema("model") if not hasattr(fitted, "owner") else fitted
    for table in (read_table(X, schema=schema), conform(read_table(X), schema)):
        np.testing.assert_array_equal(floats_of(table), np.reshape(expected, table.values.shape))


WORDS = ["pear", None, "apple", "pear"]
TEXT_COLUMNS = [
    *(in_pandas(WORDS, dtype) for dtype in (object, "string", "category", pd.ArrowDtype(pa.string()))),
    in_pandas(WORDS, pd.CategoricalDtype(["unused", "pear", "apple"])),
    in_pandas(["pear", "", "apple", "pear"]),
    in_pandas([b"pear", pd.NA, b"apple", b"pear"], object),
    *(in_polars(WORDS, dtype) for dtype in (pl.String, pl.Categorical)),
    *(in_arrow(WORDS, dtype) for dtype in (pa.large_string(), pa.dictionary(pa.uint8(), pa.string()))),
    pa.record_batch({"x": WORDS}),
    [[word] for word in WORDS],
    np.array([["pear"], [""], ["apple"], ["pear"]]),
]


@pytest.mark.parametrize("X", TEXT_COLUMNS, ids=range(len(TEXT_COLUMNS)))
def test_text_is_coded_by_value(X):
    table = read_table(X)
    assert table.categories[0].tolist() == ["apple", "pear"]
    assert table.categories[0].dtype.kind == "U"
    np.testing.assert_array_equal(table.values[:, 0], [1, NAN, 0, 1])
    assert_reads_as(in_pandas(["fig", "pear", "app", "pears"]), X, [2, NAN, NAN, 2])


def test_a_declared_order_is_kept():
    sizes, order = ["L", "S", None, "M"], ["S", "M", "L", "XL"]
    ordered = in_pandas(sizes, pd.CategoricalDtype(order, ordered=True))
    for X in (ordered, in_polars(sizes, pl.Enum(order)), pa.Table.from_pandas(ordered)):
        assert read_table(X).categories[0].tolist() == ["S", "M", "L"]
        assert_reads_as(X, in_polars(["M", "XL", "L", "S"]), [1, NAN, 2, 0])


NUMBERS = [3, None, 0]
NUMBER_COLUMNS = [
    *(
        in_pandas(NUMBERS, dtype)
        for dtype in ("Int64", "UInt8", "Float32", "float16", "int64[pyarrow]", object)
    ),
    in_pandas([3, NAN, 0], pd.SparseDtype(float, 0)),
    in_pandas([Decimal(3), None, Decimal(0)]),
    in_pandas([" 3", "NA", "0.0"]),
    *(in_polars(NUMBERS, dtype) for dtype in (pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(5, 0))),
    *(in_arrow(NUMBERS, dtype) for dtype in (pa.int32(), pa.float64(), pa.decimal128(5))),
    np.ma.masked_equal([[3], [7], [0]], 7),
]


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("X", NUMBER_COLUMNS, ids=range(len(NUMBER_COLUMNS)))
def test_numbers_of_any_type(X, repeats):
    rows = [0, 1, 2] * repeats
    table = read_table(X[rows] if isinstance(X, pl.DataFrame | np.ndarray) else X.take(rows))
    assert not table.categories
    np.testing.assert_array_equal(table.values[:, 0], [3, NAN, 0] * repeats)


def test_booleans_with_nulls():
    flags = [True, None, False]
    for X in (in_pandas(flags), in_pandas(flags, "boolean"), in_polars(flags), in_arrow(flags, pa.bool_())):
        np.testing.assert_array_equal(read_table(X).values[:, 0], [1, NAN, 0])


def test_units_and_zones_of_times_do_not_matter():
    times = [dt.datetime(2024, 3, 1), None, dt.datetime(1969, 12, 31)]
    series = pd.Series(times)
    frames = [
        *(in_pandas(times, dtype) for dtype in ("M8[s]", "M8[ns]", object, "timestamp[ms][pyarrow]")),
        in_pandas(series.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        in_pandas(series.dt.to_period("D")),
        in_pandas(series.dt.date),
        *(in_polars(times, dtype) for dtype in (pl.Datetime("ms"), pl.Datetime("ns"), pl.Date)),
        in_polars(times).select(pl.all().dt.replace_time_zone("UTC").dt.convert_time_zone("America/Lima")),
        in_arrow(times, pa.timestamp("s", "Europe/Oslo")),
        np.array(times, "M8[D]")[:, None],
    ]
    for X in frames:
        assert_reads_as(frames[0], X, [1709251200, NAN, -86400])


def test_durations_and_times_of_day_are_seconds():
    for values in ([dt.timedelta(minutes=1.5), None], [dt.time(0, 1, 30), None]):
        for X in (in_pandas(values), in_pandas(values, object), in_polars(values), pa.table({"x": values})):
            np.testing.assert_array_equal(read_table(X).values[:, 0], [90, NAN])


@pytest.mark.parametrize("first", [2**53, -(2**63), 2**63 - 9, 2**64 - 9])
def test_long_integers_stay_distinct(first):
    ids = np.array([first + step for step in range(8)], np.uint64 if first > 2**63 else np.int64)
    nullable = in_pandas([*ids.tolist(), None], "UInt64" if first > 2**63 else "Int64")
    lists = [[value, 0.5] for value in ids.tolist()]
    for X in (
        ids[:, None],
        in_pandas(ids).assign(z=0.5),
        in_polars(ids),
        nullable,
        lists,
        sparse.csr_array(ids[:, None]),
    ):
        np.testing.assert_array_equal(np.diff(floats_of(read_table(X))[:8, 0]), 1)
    assert_reads_as(ids[:, None], ids[[7, 1], None], read_table(ids[:, None]).values[[7, 1]])


def test_nanoseconds_stay_distinct():
    times = np.datetime64("2024-03-01", "ns") + np.array([0, 1, 2, 10**9, 10**9 + 1, 10**12, 10**12 + 1])
    expected = read_table(in_pandas(times)).values
    assert (np.diff(expected[:, 0]) > 0).all()
    assert_reads_as(in_pandas(times), in_polars(times[4:]), expected[4:])


def test_integers_that_must_merge_are_reported():
    with pytest.warns(UserWarning, match=r"Column 'x' of X .* 4611686018427387904 from 4611686018427387905"):
        read_table(in_pandas([0, 1, 2, 3, 2**62, 2**62 + 1]))


def test_a_batch_may_be_read_as_another_type():
    def csv(text):
        return pd.read_csv(io.StringIO("x,z\n" + text.replace(" ", ",0\n") + ",0"))[["x"]]

    assert_reads_as(csv("7 12 B"), csv("12 7 9"), [0, 1, NAN])
    assert_reads_as(csv("7 12 B"), csv("12  7"), [0, NAN, 1])
    assert_reads_as(csv("A B"), csv(" "), [NAN, NAN])
    assert_reads_as(in_pandas([7, 12], "category"), in_pandas(["12", "8"]), [1, NAN])
    assert_reads_as(in_pandas([0.1, 0.2], "category"), in_pandas([0.2], "float32"), [1])
    assert_reads_as(in_pandas(["7", "?", "12"]), in_pandas(["B", "9"]), [NAN, 9])
    for nulls in (in_pandas([None], "string"), in_polars([None]), csv(" ").astype("Float64")):
        for later in (["B"], [dt.datetime(2024, 1, 1)]):
            assert_reads_as(nulls, in_pandas(later), [NAN])
    for null in (in_polars([None]), in_polars([None], pl.String), in_pandas([pd.NaT]), [[None]], [[NAN]]):
        for fitted in (csv("A B"), csv("1 2"), in_pandas([dt.datetime(2024, 1, 1)])):
            assert_reads_as(fitted, null, [NAN])


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        (["a", "b"], [0, 1], "Column 'x' of X holds '0'.*never matched by code"),
        ([1.5, 2], ["2", "n.a."], "Column 'x' of X must hold numbers.*'n.a.'"),
        ([1.5, 2], [dt.datetime(2024, 1, 1)], "must hold numbers.*2024-01-01"),
        ([dt.datetime(2024, 1, 1)], ["soon"], "holds 'soon', where dates are expected"),
        ([dt.datetime(2024, 1, 1)], [1704067200], "in fit it held dates"),
    ],
)
def test_a_column_of_another_kind_is_named(fitted, given, message):
    schema = read_table(in_pandas(fitted)).schema("model")
    with pytest.raises(ValueError, match=message):
        read_table(in_pandas(given), schema=schema)
    with pytest.raises(ValueError, match=message):
        conform(read_table(in_pandas(given)), schema)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "several columns named 'a'"),
        (in_polars([[1], [2]]), {}, "Column 'x' of X cannot be used: its type is List"),
        (in_pandas([1j]), {}, "Column 'x' of X cannot be used: its type is complex"),
        (in_polars([1]).lazy(), {}, r"X.collect\(\)"),
        ([[1]], {"missing": "?"}, "missing must be a number, got '\\?'"),
        ([[1]], {"feature_types": ["q", "q"]}, "feature_types has 2 entries"),
        ([[1]], {"feature_types": ["cat"]}, "feature_types holds 'cat'"),
        ([["a"]], {"feature_types": ["q"]}, "Column 0 of X must hold numbers, as feature_types says"),
        (sparse.csr_array(([1], [5], [0, 1]), (1, 2)), {}, "indices outside its 2 columns"),
        (sparse.coo_array((1, 2**31)), {}, "2,147,483,648 features; the limit is"),
        (np.broadcast_to(0.0, (2**31, 1)), {}, "2,147,483,648 rows; the limit is"),
        (in_pandas([f"a{i}" for i in range(7000)] + ["x" * 10**4]), {}, "7,001 distinct texts"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read_table(X, **options)


def test_of_too_many_categories_the_common_ones_stay():
    with pytest.warns(UserWarning, match="Column 'x' of X has 70,001 categories; the limit is 65,535"):
        table = read_table(in_pandas([f"id{i}" for i in range(70000)] + ["guest"] * 2))
    assert table.categories[0].tolist() == ["guest"]
    assert np.isnan(table.values).sum() == 70000


DENSE = np.array([[0, -9, 5], [3, 0, 0], [-9, 7, 5], [3, 0, 2]])


@pytest.mark.parametrize(
    "hold", [np.float32, pd.DataFrame, sparse.coo_matrix, sparse.csc_array, sparse.lil_array]
)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"missing": -9}, np.where(DENSE == -9, NAN, DENSE)),
        ({"missing": 0}, np.where(DENSE == 0, NAN, DENSE)),
        ({"feature_types": ["c", "q", "c"]}, [[1, -9, 2], [2, 0, 0], [0, 7, 2], [2, 0, 1]]),
        ({"feature_types": "c", "missing": 0}, [[NAN, 0, 1], [1, NAN, NAN], [0, 1, 1], [1, NAN, 0]]),
    ],
)
def test_missing_and_feature_types(hold, options, expected):
    X = hold(DENSE)
    table = read_table(X, **options)
    np.testing.assert_array_equal(floats_of(table), expected)
    np.testing.assert_array_equal(
        floats_of(read_table(hold(DENSE[2:]), schema=table.schema("model"))), expected[2:]
    )
    np.testing.assert_array_equal(X.toarray() if sparse.issparse(X) else X, DENSE)


def test_a_sparse_matrix_is_made_canonical_in_a_copy():
    X = sparse.csr_array(([1.0, 2.0, 4.0, 0.0], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    matrix = read_table(X).values.matrix
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([0, 2, 1], [2, 5, 0])
    assert (X.indices.tolist(), X.data.tolist()) == ([2, 0, 2, 1], [1, 2, 4, 0])


def test_xgboost_s_reading_of_absent_entries():
    schema = read_table(DENSE).schema("model")._replace(absent_is_missing=True)
    assert_reads_as(schema, sparse.csr_array(DENSE), np.where(DENSE == 0, NAN, DENSE))
    assert_reads_as(schema, DENSE, DENSE)


def test_floats_are_not_copied_and_whole_numbers_are_narrow():
    X = np.random.default_rng(0).random((3000, 3))
    assert read_table(X).values is X
    assert np.shares_memory(read_table(pd.DataFrame(X, copy=False)).values, X)
    counts = pd.DataFrame({"n": np.arange(3000), "half": np.arange(3000) / 2, "city": "Oslo"})
    assert read_table(counts).values.dtype == np.float32
    np.testing.assert_array_equal(read_table(counts.assign(x=X[:, 0])).values[:, 3], X[:, 0])


def test_a_small_frame_of_integers_is_converted_once(monkeypatch):
    frame = pd.DataFrame({"a": [1, 2], "b": np.array([3, 4], np.int8)})
    schema, calls, to_numpy = read_table(frame).schema("model"), [], pd.DataFrame.to_numpy
    monkeypatch.setattr(pd.DataFrame, "to_numpy", lambda *given: calls.append(1) or to_numpy(*given))
    assert read_table(frame, schema=schema).values.tolist() == [[1, 3], [2, 4]]
    assert len(calls) == 1
