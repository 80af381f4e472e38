"""The float32 screen of kernels/screen.cuh keeps the split that float64 would choose, and few others."""

import shutil

import numpy as np
import pytest

from gpuboost import XGBClassifier, XGBRegressor
from gpuboost.backends import open_backend
from gpuboost.backends.cuda import source
from gpuboost.backends.layout import tree_record
from gpuboost.training.xgb.params import TreeParams
from tests.emulator.kernels import counting_traffic
from tests.helpers.parity import assert_backends_agree
from tests.helpers.support import make_table

N_NODES, N_SPLITS = 60, 64
PROBE = """#include "screen.cuh"
// A block owns a node, and a thread one of its splits.
extern "C" __global__ void probe(const Tree* trees, const i64* totals, const double* bounds, const i64* lefts,
                                 int direction, GrowParams grow_params, double* out) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const Criterion criterion = criterion_of(trees[blockIdx.x], grow_params);
    Node node = {{totals[2 * blockIdx.x], totals[2 * blockIdx.x + 1]}};
    set_value(node, bounds[2 * blockIdx.x], bounds[2 * blockIdx.x + 1], criterion, grow_params);
    const Sums left = ((const Sums*)lefts)[i];
    const Screen screen = screen_of(node, trees[blockIdx.x], grow_params);
    const Bounds found = bound_split(left, sums_of(node), direction, screen);
    out[3 * i] = found.low > NO_BAR ? found.low : -LARGEST_DOUBLE;
    out[3 * i + 1] = found.high >= NO_BAR ? found.high : -LARGEST_DOUBLE;
    out[3 * i + 2] = split_score(left, sums_of(node), node, direction, criterion, grow_params);
}
"""


def near_ties(random):
    """Nodes of all sizes, whose splits differ from each other, or from no split, by as little as one unit."""

    def sizes(low, high, *shape):
        return 2.0 ** random.uniform(low, high, (N_NODES, 1, *shape))

    def noise(scale):
        return np.rint(scale * random.uniform(-1, 1, (N_NODES, N_SPLITS))).astype(np.int64)

    hessian, gradient = sizes(2, 60), sizes(0, 60) * random.choice([-1, 1], (N_NODES, 1))
    share, spread = sizes(-12, -0.1), sizes(-45, -2)
    lean = 1 + np.where(random.random((N_NODES, 1)) < 0.5, sizes(-30, 0), -sizes(-30, 1))
    lefts = [
        np.rint(x).astype(np.int64) + noise(abs(x) * spread + 1)
        for x in (gradient * share * lean, hessian * share)
    ]
    return np.hstack([gradient, hessian]).astype(np.int64), np.stack(lefts, axis=2)


def test_bounds_hold_for_any_sums_and_rules(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "KERNEL_FOLDER", shutil.copytree(source.KERNEL_FOLDER, tmp_path / "kernels"))
    (source.KERNEL_FOLDER / "probe.cu").write_text(PROBE)
    random, n_ordered, n_ruled_out = np.random.default_rng(0), 0, 0
    with open_backend("cuda", None, 0) as backend:
        from gpuboost.backends.cuda.launch import Shape

        for _ in range(150):

            def size(chance, *, otherwise=0.0):
                return (
                    2.0 ** (random.normal() * random.choice([3, 20, 90]))
                    if random.random() < chance
                    else otherwise
                )

            grow_params = (
                TreeParams()
                .grow_params((1, 1, 1), 0, 126)
                ._replace(reg_lambda=size(0.7), reg_alpha=size(0.4))
            )
            grow_params = grow_params._replace(min_child_weight=size(0.3), is_monotone=random.random() < 0.5)
            totals, lefts = near_ties(random)
            trees = np.zeros(N_NODES, tree_record(2))
            shifts = np.log2(abs(totals)) + random.normal(size=totals.shape) * random.choice([2, 10, 60])
            trees["scale"] = 2.0 ** np.rint(shifts).clip(-126, 126)
            trees["unit"] = 1 / trees["scale"].astype(float)

            bounds, direction = np.tile([-np.inf, np.inf], (N_NODES, 1)), 0
            if grow_params.is_monotone:  # bounds close to the node's weight, or on one side of it
                gradients, hessians = (totals * trees["unit"]).T
                nearness = random.choice([-1, 1], bounds.shape) * 2 ** random.uniform(-30, 3, bounds.shape)
                bounds = np.sort(-(gradients / (hessians + grow_params.reg_lambda))[:, None] * (1 + nearness))
                direction = random.integers(-1, 2)
            out = backend.zeros((N_NODES, N_SPLITS, 3), np.float64)
            arguments = (*map(backend.upload, (trees, totals, bounds, lefts)), direction, grow_params, out)
            backend._gpu.launch("probe.probe", source.Variant(), Shape((N_NODES,), N_SPLITS), *arguments)

            low, high, score = np.moveaxis(backend.download(out), 2, 0)
            assert not np.isnan([low, high]).any()
            is_ruled_out, is_above = high < -1e300, low[:, :, None] > high[:, None, :]
            assert not score[is_ruled_out].any()
            assert ((score[:, :, None] > score[:, None, :]) | (score[:, None, :] == 0))[is_above].all()
            n_ordered += (is_above & (score[:, None, :] > 0)).sum()
            n_ruled_out += is_ruled_out.sum()
    assert n_ordered > 10**5
    assert n_ruled_out > 10**4


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"reg_lambda": 0, "min_child_weight": 0},
        {"reg_alpha": 3, "max_delta_step": 0.7},
        {"monotone_constraints": (1, -1, 1, 0), "min_child_weight": 32},
    ],
)
@pytest.mark.parametrize("nudge", [0, 1e-7, 1e-5])
def test_near_ties_give_the_cpu_s_model(cuda, params, nudge):
    """Thresholds tie within a lane, across features, and between the two sides for missing values."""
    random, x = np.random.default_rng(0), np.arange(512.0) // 2
    X = np.c_[x, -x, np.where(x % 32 == 0, np.nan, x), x // 32]
    y = np.where((x < 32) | (x >= 224), 1.0, -1.0) * (1 + nudge * random.standard_normal(512))
    model = XGBRegressor(n_estimators=2, max_depth=3, base_score=-1, **params)
    assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


@pytest.mark.parametrize("params", [{}, {"reg_alpha": 1}, {"base_score": 100}])
def test_a_group_of_features_is_scored_in_float64_about_once_a_node(emulator, params):
    X, y = make_table(2000, 8, missing=0.02)
    model = XGBRegressor(n_estimators=1, max_depth=4, reg_lambda=0, **params).fit(X[:50], y[:50])
    with counting_traffic() as traffic:
        model.fit(X, y)
    # Scoring every threshold would take 128 a node. Each warp values its root, and each level its children.
    assert traffic["find_splits"]["float64 divisions"] <= 2 * 15 + 2 * 8 + 4 * 4


def test_a_softmax_takes_each_exp_once(emulator):
    X, y = make_table(640, 1, n_classes=5)
    model = XGBClassifier(n_estimators=1, max_depth=1).fit(X[:50], y[:50])
    with counting_traffic() as traffic:
        model.fit(X, y)
    assert traffic["compute_gradients"]["float64 operations"] / (5 * 640 / 32) < 40  # an exp is 26
