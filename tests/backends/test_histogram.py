"""Scales and histograms, for any number of statistics, against NumPy."""

import numpy as np
import pytest

from gpuboost.backends import open_backend, workspace
from gpuboost.backends.layout import Level, tree_record
from gpuboost.data.binning import BinningParams, fit_bins
from gpuboost.training.xgb.params import TreeParams
from tests.emulator import Device, emulating
from tests.helpers.support import SMALL_LAUNCHES


def root_histogram(backend, X, stats, max_bin=256):
    """The histogram that the backend builds, the one that NumPy does, and the scales."""
    (n_rows, n_stats), (bins, page) = stats.shape, fit_bins(backend, X, BinningParams(max_bin))
    grow_params = TreeParams(max_depth=1).grow_params((X.shape[1],) * 3, noise_gain=0, finest_shift=126)
    stages = backend.stages(grow_params, page, bins.columns(), n_stats)
    sizes = workspace.choose_sizes(backend, (1, n_rows, n_stats), bins.columns(), max_depth=1)
    buffer = workspace.new_buffer(backend, sizes)
    rows = workspace.new_rows(backend, sizes, page)._replace(stats=backend.upload(stats[None]))
    search = workspace.new_search(backend, sizes, bins.columns(), stages.n_groups)
    level = Level(0, 0, 0, 1, subtracts=False, keeps=False, has_all_rows=False)

    stages.count_magnitudes(page, rows, buffer)
    stages.choose_scales(buffer)
    stages.open_roots(buffer, level)
    stages.sample_rows(page, rows, buffer, level)
    stages.build_histograms(page, rows, buffer, search, level)

    scales = backend.download(buffer.trees, tree_record(n_stats))["scale"][0]
    expected = np.zeros((bins.offsets[-1], n_stats), np.int64)
    for first_cell, column in zip(bins.offsets, backend.download(page.columns), strict=False):
        np.add.at(expected, first_cell + column.astype(int), np.rint(stats * scales).astype(np.int64))
    return backend.download(search.built)[0], expected, scales


@pytest.mark.parametrize(
    ("n_features", "n_stats", "max_bin"),
    [(1, 2, 256), (12, 2, 256), (37, 2, 256), (5, 4, 256), (5, 3, 64), (6, 2, 4000)],
)
def test_sums_are_exact(backend, n_features, n_stats, max_bin):
    if n_stats != 2 and backend.name == "cpu":
        pytest.skip("the CPU packs a pair of statistics into one word")
    random = np.random.default_rng(0)
    X = random.standard_normal((4000, n_features))
    stats = (random.standard_normal((4000, n_stats)) * random.lognormal(0, 3, (4000, 1))).astype(np.float32)
    built, expected, _ = root_histogram(backend, X, stats, max_bin)
    np.testing.assert_array_equal(built, expected)


def test_sums_far_beyond_32_bits_are_exact(backend):
    """Nearly all rows fall in one bin, and each is about as large as the narrow sums take."""
    X = (np.arange(80_000) % 1000 == 0)[:, None] * 1.0
    stats = np.where(np.arange(80_000) % 17 == 0, 2**5.99, 1)[:, None] * np.float32([1.9, -1.9])
    built, expected, _ = root_histogram(backend, X, (stats / 1.9).astype(np.float32))
    assert expected[0, 0] == -expected[0, 1] > 2**33
    np.testing.assert_array_equal(built, expected)


@pytest.mark.parametrize(
    ("magnitudes", "scale"),
    [
        ({1.5: 1000}, 2**21),  # 22 bits for 1000 rows
        ({1.5: 100_000}, 2**15),  # never fewer than 16
        ({1.5: 995, 1e7: 5}, 2**21),  # outliers do not move it
        ({1.5: 1000, 0.0: 50_000}, 2**21),  # nor do zeros
        ({1.5: 100, 2.0**30: 900}, 2**5),  # a sizeable share of small rows keeps 6 bits
        ({1.5: 999, 2.0**60: 1}, 2**-8),  # unless sums could overflow
    ],
)
def test_scale(backend, magnitudes, scale):
    stats = np.repeat(np.float32(list(magnitudes)), list(magnitudes.values()))[:, None].repeat(2, axis=1)
    built, expected, scales = root_histogram(backend, np.zeros((len(stats), 1)), stats)
    assert scales.tolist() == [scale, scale]
    np.testing.assert_array_equal(built, expected)


@pytest.mark.parametrize("n_features", [3, 8, 16, 32])
@pytest.mark.parametrize("n_values", [1, 1000])
def test_shared_atomics_never_conflict(n_features, n_values):
    X = np.random.default_rng(0).integers(n_values, size=(4096, n_features)) * 1.0
    gpu = Device(n_multiprocessors=1)
    with emulating(gpu, **SMALL_LAUNCHES), open_backend("cuda", None, 0) as backend:
        root_histogram(backend, X, np.ones((4096, 2), np.float32))
    assert gpu.counts["bank passes"] == gpu.counts["shared atomics"] >= 4096 * n_features * 2 / 32
