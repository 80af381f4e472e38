"""Input that could be misread without a word: each case has its right reading, or an error that names it."""

import io
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse

import gpuboost
from gpuboost.data.inference import BatchSummary, infer_schema
from gpuboost.data.table import read_table
from tests.data.test_tables import NAN, assert_reads_as, floats_of, in_pandas, in_polars
from tests.helpers.families import (
    CART_FAMILIES,
    REGRESSION_FAMILIES,
    assert_same_fit,
    classifier,
    every_regressor,
    regressor,
)
from tests.helpers.support import make_table

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("n_rows", [1, 2048, 2049])
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    ("missing", "dtype"), [(-999.9, "f4"), (1e30, "f4"), (999999999, "f4"), (-9999, "f2"), (-999.9, "f8")]
)
def test_the_marker_is_missing_in_any_batch(n_rows, library, missing, dtype):
    frame = library.DataFrame({"x": np.full(n_rows, missing, dtype), "n": np.full(n_rows, 10**9)})
    fitted = read_table(frame, missing=missing)
    for table in (fitted, read_table(frame, schema=fitted.schema("model"))):
        np.testing.assert_array_equal(floats_of(table)[0], [NAN, 1e9])


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_a_widened_marker_is_missing(hold):
    widened = np.array([[-999.9, -999.8]], np.float32).astype(float)
    assert np.isnan(floats_of(read_table(hold(widened), missing=-999.9))).tolist() == [[True, False]]


def test_outer_spaces_do_not_hide_a_category():
    assert_reads_as(in_pandas([" a", " b"]), in_pandas(["b", "a\xa0", "c", ""]), [1, 0, NAN, NAN])
    assert_reads_as(in_pandas(["a", "b"]), in_polars(["     b", "a     x", " "]), [1, NAN, NAN])
    assert_reads_as(in_pandas([" a", "a", "b "]), in_pandas(["a", " a", "a ", "b"]), [1, 0, NAN, 2])


def schema_of_batches(*batches):
    frames = list(map(in_pandas, batches))
    return infer_schema(lambda types: [BatchSummary.of(each, None, NAN, types) for each in frames]).schema


@pytest.mark.parametrize("spell", [str.title, str.upper, str.lower])
def test_a_batch_may_be_read_as_booleans(spell):
    texts = [spell("false"), spell("true"), "unknown"]
    for hold in (in_pandas, in_polars):
        assert_reads_as(in_pandas(texts), hold([True, False]), [1, 0])
        assert_reads_as(in_pandas(texts), hold([True, None]), [1, NAN])
        assert_reads_as(in_pandas([True, False]), hold([*texts[:2], "NA"]), [0, 1, NAN])
    assert schema_of_batches(texts, [True, False]).categories[0].tolist() == texts


def test_a_batch_of_numeric_categories_may_be_read_as_text():
    assert_reads_as(in_pandas([7, 12], "category"), in_pandas(["12", "B"]), [1, NAN])


def test_a_number_that_two_categories_spell_is_refused():
    fitted = in_pandas(["07", "7", "8", "B"])
    assert_reads_as(fitted, in_pandas([8]), [2])
    with pytest.raises(ValueError, match="Column 'x' of X holds 7, which could be the category '07' or '7'"):
        read_table(in_pandas([7]), schema=read_table(fitted).schema("model"))


def named(*names):
    return pd.DataFrame([[10.0, 11.0, 12.0]], columns=list(names))


def test_a_name_matches_its_text():
    assert_reads_as(named(0, 1, 2), named("2", "1", "0"), [12, 11, 10])
    assert_reads_as(named("2", "0", "1"), named(0, 1, 2), [12, 10, 11])
    assert_reads_as(named(0, 1, 2), named("a", "b", "c"), [10, 11, 12])
    for names in [("2", "1", "x"), (1, 2, 3)]:
        with pytest.raises(ValueError, match="not those seen in fit"):
            read_table(named(*names), schema=read_table(named(0, 1, 2)).schema("model"))


def test_names_with_the_same_text_are_refused():
    with pytest.raises(ValueError, match="X has columns named 1 and '1'"):
        read_table(named(1, "1", "a"))
    older = read_table(named("a", "b", "c")).schema("model")._replace(feature_names=(1, "1", "a"))
    assert read_table(named("1", "a", 1), schema=older).values.tolist() == [[12, 10, 11]]


def test_arrow_s_views_and_runs():
    words = ["pear", None, "apple", "pear"]
    views = pa.array(words, pa.string_view())
    coded = pa.DictionaryArray.from_arrays(pa.array([1, None, 0, 1], pa.uint32()), views[2:])
    for array in (views, pa.array(words, pa.binary_view()), coded, pc.run_end_encode(pa.array(words))):
        table = pa.table({"x": pa.chunked_array([array[:1], array[1:]])})
        for X in (table, pa.record_batch({"x": array})):
            assert_reads_as(X, X, [1, NAN, 0, 1])
    assert_reads_as(in_pandas(words), in_pandas(pd.arrays.ArrowExtensionArray(views)), [1, NAN, 0, 1])


def test_messages_are_short():
    wide = pd.DataFrame(np.zeros((1, 1000))).add_prefix("a")
    other, schema = wide.add_prefix("b"), read_table(wide).schema("model")
    for fail, message in [
        (lambda: read_table(other, schema=schema), "'a0'.* and 995 more"),
        (lambda: infer_schema(lambda _: [BatchSummary.of(X, None, NAN, None) for X in (wide, other)]), "995"),
        (lambda: read_table([["x" * 10**5]], feature_types="q"), "it holds 'xxx"),
    ]:
        with pytest.raises(ValueError, match=message) as caught:
            fail()
        assert len(str(caught.value)) < 400


QUANTITIES = [f"{number / 8}" for number in range(200)]


@pytest.mark.parametrize("stray", ["-", " -- ", ".", "#DIV/0!", "n.a.", "Missing"])
@pytest.mark.parametrize("repeats", [1, 300])
def test_a_placeholder_among_quantities_is_missing(stray, repeats):
    X = in_pandas(QUANTITIES + [stray] * repeats)
    assert_reads_as(X, X, [*np.arange(200) / 8, *[NAN] * repeats])


@pytest.mark.parametrize("stray", ["3,5", "1O", "<5", "12 kg", "$1,200.50"])
def test_a_stray_cell_is_named(stray):
    for read in (
        lambda: read_table(in_polars([*QUANTITIES, stray])),
        lambda: read_table(in_pandas([*QUANTITIES[:20], stray])),
        lambda: schema_of_batches(np.arange(200) / 8, ["1", stray]),
    ):
        with pytest.raises(ValueError, match=f"Column 'x' .*{re.escape(repr(stray))}"):
            read()
    assert len(read_table(in_pandas([*QUANTITIES, stray], "category")).categories[0]) == 201


@pytest.mark.parametrize("form", ["{},5", "${}.00", "{}%", "1,{:03}.5"])
def test_numbers_in_a_spreadsheet_s_format_are_named(form):
    with pytest.raises(ValueError, match="Column 'x' of X holds numbers, but 100"):
        read_table(in_pandas([form.format(number) for number in range(100)]))


def test_codes_of_which_some_are_numbers_stay_categories():
    chromosomes = [*map(str, range(1, 23)), "X", "Y"] * 5
    tickets = [f"PC {number}" if number % 4 == 0 else str(number) for number in range(200)]
    for texts in (chromosomes, tickets, [f"1.2.{number}" for number in range(99)]):
        assert read_table(in_pandas(texts)).categories[0].tolist() == sorted(set(texts))


@pytest.mark.parametrize("mark", ["NA", "#NA", "#N/A N/A", "-1.#IND", "1.#QNAN", "-nan", "NULL", "None"])
def test_pandas_and_polars_read_a_mark_alike(mark):
    text = f"x,n,flag\n1.5,{mark},true\n{mark},2,False\n2.5,3,{mark}\n"
    for library in (pd, pl):
        table = read_table(library.read_csv(io.StringIO(text)))
        assert not table.categories
        np.testing.assert_array_equal(table.values, [[1.5, NAN, 1], [NAN, 2, 0], [2.5, 3, NAN]])


@pytest.mark.parametrize("texts", [["3.1", "3.10", "3.9"], ["007", "07", "7"], ["10E4", "1E5", "2"]])
def test_labels_that_are_one_number_stay_apart(texts):
    assert_reads_as(in_pandas(texts), in_polars(texts), [0, 1, 2])


def test_spellings_of_a_quantity():
    assert read_table(in_pandas(["3", " 3.0", "-0.0", "0", ".5", "0.5"])).values.sum() == 7
    mixed = in_pandas([*QUANTITIES, "0.50"])
    with pytest.raises(ValueError, match=r"Column 'x' of X holds '0\.5' and '0\.50'"):
        read_table(mixed)
    assert read_table(mixed, feature_types="q").values[-1] == 0.5


@pytest.mark.parametrize(
    "text",
    [
        *["2024-03-25", " 2024/3/25", "25.03.2024", "25/03/2024", "3/25/2024 12:00 AM", "25-Mar-2024"],
        *["March 25, 2024", "2024-03-25T02:00:00.000+02:00", "2024-03-24 23:00-0100", "2024-03-25T00:00Z"],
    ],
)
def test_dates_as_text_are_dates(text):
    texts, dates = in_polars([text, "NA", None]), in_pandas(pd.to_datetime(["2024-03-25", None, None]))
    for fitted, given in [(texts, texts), (texts, dates), (dates, texts)]:
        assert_reads_as(fitted, given, [1711324800, NAN, NAN])


@pytest.mark.parametrize("text", ["03/04/2024", "3/25/24", "1-Mar-24", "2024-02-30", "soon"])
def test_a_doubtful_date_is_named(text):
    with pytest.raises(ValueError, match=f"Column 'x' of X holds .*'{text}'"):
        read_table(in_pandas([f"2024-03-{day}" for day in range(10, 30)] + [text]))


def test_dates_that_a_model_has_as_categories():
    days = ["2024-03-01", "2024-03-02"]
    assert_reads_as(in_pandas(days, "category"), in_pandas([days[1], "2024-03-03"]), [1, NAN])
    assert read_table(in_pandas(["1234-56-78", "2019-20"])).categories


@every_regressor
def test_other_days_are_predicted(family):
    days = pd.date_range("2024-01-01", periods=200)
    texts, dates, y = in_pandas(days.strftime("%Y-%m-%d")), in_pandas(days), np.arange(200.0)
    found, expected = (regressor(family).fit(X[::2], y[::2]).predict(X[1::2]) for X in (texts, dates))
    np.testing.assert_array_equal(found, expected)


@every_regressor
@pytest.mark.parametrize("marks", [["NA"], ["None"], ["NA", "", "null", "#N/A"]], ids=str)
def test_marks_among_text_give_one_model(device, family, marks):
    cells = ["Lima", "Oslo", "Pune", *marks] * 30
    text, y = "x,n\n" + "".join(f"{cell},1\n" for cell in cells), np.arange(len(cells)) % (3 + len(marks))
    frames = [library.read_csv(io.StringIO(text)) for library in (pd, pl)]
    models = [regressor(family).fit(frame, y) for frame in frames]
    assert_same_fit(*models)
    np.testing.assert_array_equal(models[0].predict(frames[1]), models[1].predict(frames[0]))


def test_marks_that_may_be_labels():
    assert_reads_as(in_polars(["EU", "NA", None]), in_polars(["NA", "EU", None]), [1, 0, NAN])
    assert_reads_as(in_polars(["Low", "None", None]), in_polars(["None", "Low"]), [1, 0])
    given = in_polars(["null", "b", None, "NA", ""])
    assert_reads_as(in_pandas(["NA", "a", "b", "null"], "category"), given, [3, 2, NAN, 0, NAN])


METHODS = ["predict", "predict_proba", "predict_log_proba", "decision_function", "apply", "shap_values"]


def assert_predicts_nothing(model, X, empties):
    has_shap = not isinstance(model, gpuboost.AdaBoostRegressor | gpuboost.ClusteredXGBClassifier)
    for name in METHODS:
        if hasattr(model, name) and (has_shap or name != "shap_values"):
            with np.errstate(divide="ignore"):
                expected = getattr(model, name)(X)[:0]
            for empty in empties:
                np.testing.assert_array_equal(getattr(model, name)(empty), expected, strict=True)


@pytest.mark.parametrize("family", [*CART_FAMILIES, "ClusteredXGB", "XGB"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_rows_give_an_empty_result(device, family, n_classes):
    values, y = make_table(120, 2, n_classes=n_classes)
    X = pd.DataFrame({"x": values[:, 0], "sign": np.where(values[:, 1] > 0, "up", "down")})
    empties = [X[:0], pl.from_pandas(X)[:0], values[:0], sparse.csr_array((0, 2)), []]
    assert_predicts_nothing(classifier(family).fit(X, y.astype(str)), X, empties)
    if family in REGRESSION_FAMILIES:
        assert_predicts_nothing(regressor(family).fit(X, y), X, empties)


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_a_booster_predicts_no_rows(booster):
    X, y = make_table(60, 2, n_classes=3)
    params = {"booster": booster, "objective": "multi:softprob", "num_class": 3}
    model = gpuboost.train(params, gpuboost.DMatrix(X, y), 2)
    assert model.inplace_predict(X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="data has 1 features"):
        model.inplace_predict(X[:0, :1])


def test_one_long_text_does_not_widen_the_other_cells():
    rows = [["ab"[row % 2], 1.5] for row in range(2000)] + [["x" * 10**5, 2.5]]
    tracemalloc.start()
    try:
        schema = read_table(rows).schema("model")
        found = read_table([[f"c{row}", 0] for row in range(2000)] + rows[-2:], schema=schema).values
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found[-3:, 0], [NAN, 1, 2])
    assert peak < 2 * 10**7
