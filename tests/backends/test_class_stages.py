"""The level loop for any number of classes, against a search that tries every split in NumPy."""

import math

import numpy as np
import pytest

from gpuboost.backends import classes, open_backend, workspace
from gpuboost.backends.cpu.hist.stages import CpuClassStages
from gpuboost.backends.cuda.class_stages import CudaClassStages
from gpuboost.backends.exact import Impurity
from gpuboost.backends.layout import N_STATS, GrowParams, tree_record
from gpuboost.backends.levels import LevelLoop, count_levels
from gpuboost.backends.paging import Pages
from gpuboost.data.binning import BinningParams, fit_bins
from tests.emulator import Device, emulating
from tests.helpers.support import SMALL_LAUNCHES, make_table

MIN_ROWS = 40
WEIGHTS = {
    "counts": lambda random, shape: random.poisson(1, shape),
    "spread": lambda random, shape: random.lognormal(0, 4, shape),  # many sums pass 32 bits
}


class Case:
    """Some trees to grow, and the loop that grows them."""

    def __init__(
        self, backend, n_classes=4, impurity=Impurity.GINI, weights="counts", shape=(900, 6), **more
    ):
        X, self.y = more.pop("table", None) or make_table(*shape, n_classes, missing=0.1)
        n_trees, n_bins, asks_host = (
            more.pop("n_trees", 3),
            more.pop("n_bins", 40),
            more.pop("asks_host", False),
        )
        self.weights = WEIGHTS[weights](np.random.default_rng(0), (n_trees, len(X))).astype(np.float32)
        self.backend, self.impurity, n_features = backend, impurity, X.shape[1]
        self.params = GrowParams(
            *(0, 4, 1.0, 0.0, 0.0, math.inf, 0.0, 0.0, 0.0, 126, 0, n_features, n_features, n_features),
            min_rows=MIN_ROWS,
            is_cart=True,
        )._replace(**more)
        self.bins, self.page = fit_bins(backend, backend.upload(X), BinningParams(n_bins))
        columns = self.bins.columns()
        kind, device = (CpuClassStages, "_pool") if backend.name == "cpu" else (CudaClassStages, "_gpu")
        stages = kind(getattr(backend, device), self.params, self.page, columns, n_classes, impurity)
        sizes = workspace.choose_sizes(
            backend, (n_trees, len(X), N_STATS), columns, count_levels(self.params), True, asks_host
        )
        self.loop = LevelLoop(backend, Pages([self.page]), columns, self.params, sizes, stages=stages)

        trees = np.zeros(n_trees, tree_record(N_STATS))
        trees["key"] = np.arange(n_trees)
        self.loop.buffer.trees[...] = backend.upload(trees)
        stats = np.stack([self.y * (self.weights > 0), self.weights], axis=-1).astype(np.float32)
        self.loop.rows[0].stats[...] = backend.upload(stats)

    def run(self):
        loop = self.loop
        loop.choose_scales()
        roots = loop.open_roots(0, len(self.weights))
        loop.stages.sample_rows(self.page, loop.rows[0], loop.buffer, roots)
        loop.grow(roots)

    def grow(self):
        self.run()
        return self.loop.take_nodes()[:2]


def drawn_features(key, n_features):
    """In the order that the exact splitter draws them."""
    z, modulus = (int(key) + 6 * 0x9E3779B97F4A7C15) % 2**64, classes.draw_modulus(n_features)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        z = (z ^ z >> shift) * factor % 2**64
    start, stride = (z >> 32) * modulus >> 32, 1 + (z % 2**32 * (modulus - 1) >> 32)
    return [f for i in range(modulus) if (f := (start + i * stride) % modulus) < n_features]


def weighted_impurity(y, weights, impurity):
    totals = np.bincount(y, weights)
    shares = totals[totals > 0] / totals.sum()
    return totals.sum() * (1 - shares @ shares if impurity == Impurity.GINI else -shares @ np.log2(shares))


def every_split(case, bins, y, weights, key):
    """The fall in impurity of each allowed (feature, bin, missing_left), in the order that settles ties."""
    falls, whole = {}, weighted_impurity(y, weights, case.impurity)
    for feature in drawn_features(key, len(bins))[: case.params.features_per_node]:
        missing_bin = np.diff(case.bins.offsets)[feature] - 1
        column, is_missing = bins[feature], bins[feature] == missing_bin
        for missing_left in range(1 + is_missing.any()):
            for bin_ in np.unique(column[~is_missing]):
                left = (column <= bin_) | (is_missing & bool(missing_left))
                lightest = min(weights[left].sum(), weights[~left].sum())
                if lightest > 0 and lightest >= case.params.min_child_weight:
                    parts = (
                        weighted_impurity(y[side], weights[side], case.impurity) for side in (left, ~left)
                    )
                    cut = missing_bin - 1 if (left == ~is_missing).all() else bin_
                    falls[feature, cut, missing_left] = whole - sum(parts)
    return falls


def check_against_numpy(case, is_exact):
    """Returns the splits. Unless `is_exact`, the scores have lost the last bits of the weights."""
    (nodes, routes), backend, splits = case.grow(), case.backend, []
    trees, bins = (
        backend.download(case.loop.buffer.trees, tree_record(N_STATS)),
        backend.download(case.page.columns),
    )
    pending = [(root, np.flatnonzero(case.weights[tree])) for tree, root in enumerate(trees["root"])]
    while pending:
        index, rows = pending.pop()
        node, route, tree = nodes[index], routes[index], trees[nodes[index]["tree"]]
        fixed = np.rint(case.weights[node["tree"], rows] * tree["scale"][1]).astype(np.int64)
        assert (node["n_rows"], *node["sums"]) == (len(rows), 0, fixed.sum())
        if len(rows) < MIN_ROWS or node["depth"] == case.params.max_depth:
            assert route["span"] == 0
            continue
        falls = every_split(case, bins[:, rows], case.y[rows], fixed * tree["unit"][1], node["key"])
        best, error = max(falls.values(), default=0), node["cover"] * (1e-11 if is_exact else 1e-6)
        assert node["gain"] == pytest.approx(best, abs=error)
        if route["span"] == 0:
            continue
        n_cells, first_right = np.diff(case.bins.offsets)[route["feature"]], int(route["first_right"])
        splits.append((route["feature"], first_right - 1, n_cells - first_right - int(route["span"])))
        if is_exact:
            assert splits[-1] == next(split for split, fall in falls.items() if fall >= best - error)
        column = bins[route["feature"], rows]
        right = (first_right <= column) & (column < first_right + int(route["span"]))
        falls = weighted_impurity(case.y[rows], fixed, case.impurity) - sum(
            weighted_impurity(case.y[rows[side]], fixed[side], case.impurity) for side in (right, ~right)
        )
        assert falls * tree["unit"][1] == pytest.approx(best, abs=error)
        pending += [(route["left"], rows[~right]), (route["left"] + 1, rows[right])]
    return splits


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("impurity", [Impurity.GINI, Impurity.ENTROPY])
def test_each_node_takes_its_best_split(backend, impurity, weights):
    case = Case(backend, impurity=impurity, weights=weights, features_per_node=3, n_trees=2)
    splits = check_against_numpy(case, is_exact=weights == "counts")
    assert len(splits) > 8
    assert {missing_left for *_, missing_left in splits} == {0, 1}


def test_no_child_is_too_light(backend):
    case = Case(backend, min_child_weight=90.0, features_per_node=2, n_trees=2)
    assert len(check_against_numpy(case, is_exact=True)) > 4


def test_ties_go_to_the_feature_drawn_first(backend):
    X, y = make_table(400, 1, n_classes=3)
    splits = check_against_numpy(Case(backend, 3, table=(X.repeat(40, axis=1), y), n_bins=6), is_exact=True)
    assert len({feature for feature, *_ in splits}) > 5


def test_missing_values_are_parted_from_the_rest_and_pure_nodes_stay_leaves(backend):
    y = np.arange(600) % 3
    X = np.where(y == 0, np.nan, y + np.arange(600) / 1000)[:, None]
    case = Case(
        backend, 3, table=(np.c_[np.where(y == 0, np.nan, np.arange(600) // 3 % 5), X > 2], y), n_trees=4
    )
    splits = check_against_numpy(case, is_exact=True)
    assert len(splits) == 2 * 4
    assert (0, case.bins.offsets[1] - 2, 0) in splits


@pytest.mark.parametrize(
    "settings",
    [
        {"weights": "spread", "shape": (3000, 4), "max_depth": 9, "asks_host": True},
        {
            "n_classes": 2,
            "impurity": Impurity.ENTROPY,
            "n_trees": 40,
            "shape": (150, 3),
            "features_per_node": 1,
        },
        {"n_classes": 9, "n_bins": 255, "shape": (1500, 11), "features_per_node": 7, "max_depth": 6},
        {"shape": (500, 150), "features_per_node": 70, "n_bins": 4, "max_depth": 6},
        {
            "n_classes": 80,
            "n_bins": 255,
            "shape": (600, 2),
            "weights": "spread",
        },  # too many for shared memory
        {"n_classes": 3, "n_bins": 1000, "shape": (2500, 5), "impurity": Impurity.ENTROPY, "max_depth": 6},
    ],
    ids=["deep", "many trees", "several groups", "wide", "many classes", "many bins"],
)
def test_both_backends_grow_the_same_trees(cuda, settings):
    grown = []
    for name, n_jobs in ("cpu", 1), ("cpu", 2), ("cuda", None):
        with open_backend(name, n_jobs, 10**9) as backend:
            nodes, routes = Case(backend, **settings).grow()
        fields = ("sums", "key", "gain", "cover", "begin", "n_rows", "next_bin", "top_bin", "left_surplus")
        grown.append([routes.tobytes(), *(nodes[field].tobytes() for field in fields)])
    assert nodes["depth"].max() >= 3
    assert grown[0] == grown[1] == grown[2]


def test_a_batch_replays_as_a_graph_with_one_search_a_level():
    gpu = Device()
    with emulating(gpu, **SMALL_LAUNCHES), open_backend("cuda", None, 0) as backend:
        case = Case(backend, n_classes=5, n_trees=6, max_depth=3)
        _, routes = case.grow()
        replay = case.loop.stages.record(case.run)
        gpu.launches.clear()
        n_syncs = gpu.counts["syncs"]
        replay()
        assert (gpu.launches["find_class_splits"], gpu.counts["syncs"]) == (3, n_syncs)
        assert gpu.launches.total() <= 6 + 4 * 3  # to start and end, and for each level
        np.testing.assert_array_equal(case.loop.take_nodes().routes, routes)


def test_large_histograms_are_left_to_large_nodes():
    assert classes.min_rows(3, 256) == 257 < classes.min_rows(26, 256) < classes.min_rows(2048, 256)
    assert classes.suits(10**5, 2048, 256)
    assert not classes.suits(10**4, 2048, 256)
    assert not classes.suits(10**9, 2048, 65536)
