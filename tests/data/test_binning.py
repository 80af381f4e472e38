"""Bins and thresholds."""

import pickle

import numpy as np
import pytest

import gpuboost
from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends import open_backend
from gpuboost.backends.binning import CutSample
from gpuboost.backends.cpu import cuts as cpu_cuts
from gpuboost.backends.cuda import keys as cuda_keys
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.keys import to_keys
from gpuboost.data import binning
from gpuboost.data.binning import BinningParams, apply_bins, fit_bins
from tests.helpers.support import assert_same_model, make_table


def bin_column(backend, column, max_bin=256):
    """The thresholds between the value bins, and each row's bin."""
    bins, page = fit_bins(backend, np.asarray(column)[:, None], BinningParams(max_bin))
    return bins.thresholds[:-2], backend.download(page.columns)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bin", [2, 17, 256, 1000])
def test_bins_follow_thresholds(backend, dtype, max_bin):
    X = make_table(3000, 11, missing=0.1)[0].astype(dtype)
    X[:, 1], X[:, 2], X[:, 3] = np.round(X[:, 1]), np.nan, 7
    bins, page = fit_bins(backend, X, BinningParams(max_bin))
    unseen = X.astype(np.float32) * 3
    for table, binned in [(X, page), (unseen, apply_bins(backend, unseen, bins))]:
        columns, tiles = backend.download(binned.columns), backend.download(binned.tiles)
        for feature, thresholds in enumerate(np.split(bins.thresholds, bins.offsets[1:-1])):
            assert len(thresholds) - 1 <= max_bin
            np.testing.assert_array_equal(columns[feature], np.searchsorted(thresholds, table[:, feature]))
        np.testing.assert_array_equal(np.hstack(tiles)[:, :11].T, columns)


def test_distinct_values_fill_every_bin_evenly(backend):
    _, binned = bin_column(backend, np.random.default_rng(0).lognormal(0, 3, 5100))
    assert binned.dtype == np.uint8
    assert set(np.bincount(binned)) <= {19, 20, 21}
    assert binned.max() == 254


def test_a_common_value_takes_one_bin_and_leaves_the_rest_to_others(backend):
    column = np.r_[np.zeros(9000), np.random.default_rng(0).standard_normal(1000)]
    _, binned = bin_column(backend, column, 100)
    assert (binned == binned[0]).sum() == 9000
    assert binned.max() >= 98


def test_few_values_each_get_a_bin_even_if_the_sample_misses_them(backend, monkeypatch):
    monkeypatch.setattr(binning, "MIN_SAMPLE_ROWS", 0)
    column = np.zeros(20_000)
    column[np.random.default_rng(0).choice(20_000, 7, replace=False)] = [-3, 1, 2, 3, 4, 5, 90]
    thresholds, _ = bin_column(backend, column, 8)
    assert thresholds.tolist() == [-1.5, 0.5, 1.5, 2.5, 3.5, 4.5, 47.5]


def test_thresholds_lie_between_neighbours_among_all_rows(backend, monkeypatch):
    monkeypatch.setattr(binning, "MIN_SAMPLE_ROWS", 0)
    thresholds, binned = bin_column(backend, np.arange(20_000.0), 8)
    assert (thresholds % 1 == 0.5).all()
    assert np.ptp(np.bincount(binned)) < 200


def test_a_rare_value_is_used_among_a_million_rows(hardware):
    X = np.random.default_rng(0).standard_normal((1_000_000, 2), np.float32)
    X[:, 1] = np.arange(1_000_000) % 50_000 == 123
    model = XGBRegressor(n_estimators=10).fit(X, X[:, 1])
    np.testing.assert_allclose(model.predict(X), X[:, 1], atol=0.05)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([20180130, 20180131]),
        np.array([1.0, np.nextafter(1.0, 2)]),
        np.float32([1, np.nextafter(np.float32(1), 2)]),
        np.float32([1e-45, 3e-45]),
        np.array([-5e-324, 0.0]),
        np.array([1e308, np.inf]),
        np.array([-np.inf, -1e308]),
        np.float32([-np.inf, np.inf]),
    ],
    ids=str,
)
def test_any_two_values_are_told_apart(device, pair):
    x, y = pair.repeat(10)[:, None], np.repeat([0, 1], 10)
    model = XGBClassifier(n_estimators=1).fit(x, y)
    assert pair[0] <= model.ensemble_.threshold[0] < pair[1]
    np.testing.assert_array_equal(model.predict(x), y)
    np.testing.assert_array_equal(model.predict(x.astype(np.float64)), y)


def test_infinity_is_a_value_and_nan_is_not(device):
    x, y = np.array([[0], [1], [np.inf], [np.nan], [np.nan]]), [0, 0, 0, 1, 1]
    model = XGBRegressor(n_estimators=1, learning_rate=1, reg_lambda=0).fit(x, y)
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(fitted.predict(x), y, atol=1e-7)


def test_float32_data_gives_the_same_model_as_float64(device):
    X, y = make_table(600, missing=0.1)
    X = X.astype(np.float32)
    assert_same_model(*(XGBRegressor(n_estimators=2).fit(table, y) for table in (X, X.astype(np.float64))))


@pytest.mark.slow
@pytest.mark.xdist_group("gigabytes")
def test_more_than_2_to_the_31_cells(hardware):
    n_rows, n_features = 2**21 + 1000, 1024
    # Overlapping windows of one vector: the table is read as 8 GB but takes 8 MB.
    X = np.lib.stride_tricks.sliding_window_view(
        np.random.default_rng(0).integers(4, size=n_rows + n_features - 1).astype(np.float32), n_features
    )
    model = XGBClassifier(n_estimators=1, max_depth=2).fit(X, X[:, -1] == 2)
    assert set(model.ensemble_.feature[model.ensemble_.left >= 0]) == {n_features - 1}
    np.testing.assert_array_equal(model.predict(X, output_margin=True) > -1, X[:, -1] == 2)


def test_cart_bins_narrow_at_the_top_of_a_column_that_is_mostly_zero(backend):
    column = np.random.default_rng(0).lognormal(size=30_000) * (np.arange(30_000) % 25 == 0)
    _, page = fit_bins(backend, column[:, None], BinningParams(255), singled_out=np.empty(0, int))
    sizes = np.bincount(backend.download(page.columns)[0])
    assert sizes[-3:].tolist() == [1, 1, 1]
    assert len(sizes) > 240


@pytest.mark.parametrize("n_rows", [3000, 40_000])
def test_cart_bins_isolate_the_ends_and_the_rows_singled_out(backend, monkeypatch, n_rows):
    monkeypatch.setattr(binning, "_FINE_SAMPLE_ROWS", 30_000)
    column = np.random.default_rng(0).lognormal(size=n_rows)
    column[::7] = np.nan
    _, page = fit_bins(backend, column[:, None], BinningParams(255), singled_out=np.array([0, 1, 2500]))
    binned = backend.download(page.columns)[0]
    sizes = np.bincount(binned)
    assert sizes[binned[[1, 2500]]].tolist() == [1, 1]
    assert sizes[binned[[np.nanargmin(column), np.nanargmax(column)]]].max() <= n_rows // 30_000 * 3 + 1
    assert 240 < len(sizes) <= 256
    assert sizes[:-1].max() < 1.6 * n_rows / 255


@pytest.mark.parametrize("n_rows", [1, 40, 9000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sorting_columns_of_every_sign_and_size(backend, dtype, n_rows):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    extremes = [-np.inf, limits.min, -2, -limits.smallest_subnormal, -0.0, 0, 2, limits.max, np.inf, np.nan]
    columns = [random.choice(extremes, n_rows), random.normal(size=n_rows), np.full(n_rows, np.nan)]
    table = np.array(columns, dtype).T.copy()
    features, sketch_weights = np.arange(3), backend.upload(np.arange(n_rows))
    if backend.name == "cpu":
        found = cpu_cuts.sort_columns(table, features, sketch_weights)
    else:
        found = cuda_keys.gather_keys(backend._gpu, CutSample(table, weights=sketch_weights), features)
        cuda_keys.sort_columns(backend._gpu, found)
    (keys, rows), expected = map(backend.download, found[:2]), to_keys(table.T)
    np.testing.assert_array_equal(keys, np.sort(expected))
    np.testing.assert_array_equal(np.take_along_axis(expected, rows, axis=1), keys)


def awkward_columns(n_rows, dtype):
    random = np.random.default_rng(0)
    plain = random.standard_normal(n_rows)
    columns = [
        plain,
        np.where(random.random(n_rows) < 0.2, np.nan, random.lognormal(0, 3, n_rows)),
        np.rint(3 * plain),
        np.where(plain < 1, np.rint(plain), plain),  # a few common values among rare ones
        random.zipf(1.5, n_rows),  # whose width takes every refinement
        np.where(np.arange(n_rows) % 499 == 7, plain, 0),  # values that a sample misses
        np.arange(n_rows) % 4,  # categories
        np.full(n_rows, np.nan),
        np.full(n_rows, -np.inf),
    ]
    return np.array(columns, dtype).T.copy()


@pytest.mark.parametrize("is_on_device", [False, True])
@pytest.mark.parametrize("kind", ["plain", "weighted", "cart"])
@pytest.mark.parametrize(
    ("n_rows", "max_bin", "dtype"), [(3, 2, "f4"), (700, 300, "f8"), (2500, 12, "f8"), (4500, 64, "f4")]
)
def test_both_backends_choose_the_same_bins(cupy, monkeypatch, n_rows, max_bin, dtype, kind, is_on_device):
    monkeypatch.setattr(binning, "MIN_SAMPLE_ROWS", 0)
    monkeypatch.setattr(binning, "_FINE_SAMPLE_ROWS", 0)
    X, sketch_weights = awkward_columns(n_rows, dtype), np.random.default_rng(1).zipf(1.7, n_rows)
    found = []
    for name, table in [("cpu", X), ("cuda", cupy.asarray(X[::-1].copy())[::-1] if is_on_device else X)]:
        with open_backend(name, None, 10**9) as backend:
            budget = backend.budget()._replace(sort_cells=5 * n_rows)
            monkeypatch.setattr(backend, "budget", lambda budget=budget: budget)
            bin_params = BinningParams(
                max_bin, {6: 4}, backend.upload(sketch_weights) if kind == "weighted" else None
            )
            bins, page = fit_bins(backend, table, bin_params, np.array([2, 0, 1]) if kind == "cart" else None)
            found.append((bins.offsets, bins.thresholds, backend.download(page.columns)))
    for on_cpu, on_gpu in zip(*found, strict=True):
        np.testing.assert_array_equal(on_gpu, on_cpu)


@pytest.mark.parametrize("singled_out", [None, np.array([5])], ids=["XGB", "CART"])
@pytest.mark.parametrize("n_features", [2, 30])
def test_binning_a_device_table_takes_two_waits_and_no_expression(
    emulator, monkeypatch, n_features, singled_out
):
    monkeypatch.setattr(binning, "MIN_SAMPLE_ROWS", 0)
    monkeypatch.setattr(binning, "_FINE_SAMPLE_ROWS", 0)
    with open_backend("cuda", None, 10**9) as backend:
        table = backend.upload(make_table(2500, n_features)[0].astype(np.float32))
        budget = backend.budget()._replace(sort_cells=10 * 2049)  # ten columns at a time
        monkeypatch.setattr(backend, "budget", lambda: budget)
        for each in (emulator.counts, emulator.launches, emulator.expressions):
            each.clear()
        fit_bins(backend, table, BinningParams(32), singled_out)
        assert (emulator.counts["syncs"], emulator.expressions) == (2, set())
    assert emulator.launches["move_by_digit"] == 4 * -(-n_features // 10)  # each byte of a key, once


@pytest.mark.parametrize("family", ["XGB", "DecisionTree", "RandomForest", "AdaBoost", "GradientBoosting"])
def test_a_default_fit_compiles_and_waits_little_before_its_first_histogram(emulator, monkeypatch, family):
    class Reached(Exception):
        pass

    def stop_at_a_histogram(gpu, kernel, *arguments):
        if kernel.startswith("histogram."):
            raise Reached(emulator.counts["syncs"], len(emulator.expressions))
        launch(gpu, kernel, *arguments)

    (X, y), launch = make_table(1100, 1, n_classes=2), Gpu.launch
    XGBClassifier(n_estimators=1, max_depth=1).fit(X[:9], np.arange(9) % 2)  # checks the device
    monkeypatch.setattr(Gpu, "launch", stop_at_a_histogram)
    emulator.counts.clear()
    emulator.expressions.clear()
    with pytest.raises(Reached) as reached:
        getattr(gpuboost, f"{family}Classifier")().fit(X.astype(np.float32), y)
    n_waits, n_expressions = reached.value.args
    assert n_waits <= 3
    assert n_expressions <= 10
