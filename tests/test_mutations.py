"""The parity check notices a broken kernel."""

import re
import shutil

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuboost import RandomForestClassifier, XGBClassifier, XGBRegressor
from gpuboost.backends.cuda import source
from tests.emulator import Device, DeviceFault, emulating
from tests.parity import assert_backends_agree
from tests.support import SMALL_LAUNCHES, assert_same_model, make_table

BARRIERS = [
    (path.name, match.span())
    for path in sorted(source.KERNEL_FOLDER.iterdir())
    for match in re.finditer(r"__syncthreads\(\);", path.read_text())
]

SHIFTED_INDICES = [
    ("binning.cu", "cuts.keys[cell + length / 2 - 1]", "cuts.keys[cell + length / 2]"),
    ("gradients.cu", "targets.labels[row]", "targets.labels[row + 1]"),
    ("histogram.cu", "piece.stats[rows[i]]", "piece.stats[rows[i] + 1]"),
    ("split.cu", "own.missing = built[n_bins]", "own.missing = built[n_bins - 1]"),
    ("ordering.cuh", "order[layer * length + i];", "order[layer * length + i + 1];"),
    ("subtrees.cu", "n - 1 - (i - lefts_before)", "n - (i - lefts_before)"),
    ("nodes.cu", "left, best->bin + 1, span", "left, best->bin, span"),
    ("categories.cu", "up_to(bin) - up_to(bin - 1)", "up_to(bin) - up_to(bin - 2)"),
    ("sweep.cu", "turn == 0 ? i + 1 :", "turn == 0 ? i :"),
    ("trimming.cu", "turn < rules.max_leaves - 1", "turn < rules.max_leaves - 2"),
    ("partition.cu", "segment.end - int(moved >> 32)", "segment.end - 1 - int(moved >> 32)"),
    (
        "predict.cu",
        "staged_keys[used * blockDim.x + threadIdx.x] =",
        "staged_keys[used * blockDim.x + threadIdx.x + 1] =",
    ),
]


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """A copy of the kernels, which the backend now compiles."""
    monkeypatch.setattr(source, "KERNEL_FOLDER", shutil.copytree(source.KERNEL_FOLDER, tmp_path / "kernels"))
    source.kernel_source.cache_clear()
    yield source.KERNEL_FOLDER
    source.kernel_source.cache_clear()


def check_parity():
    many_trees = XGBClassifier(n_estimators=2, max_depth=1), make_table(200, 1, n_classes=40)
    deeper = XGBRegressor(n_estimators=3, max_depth=4, max_bin=50), make_table(900, 5, missing=0.1)
    for seed, (model, (X, y)) in enumerate([deeper, many_trees] * 3):
        with emulating(Device(seed), **SMALL_LAUNCHES):
            assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})
    for seed, (n_classes, max_bins) in enumerate([(3, 100), (2, None)] * 2):
        X, y = make_table(1100, 3, n_classes, missing=0.1)
        forests = (
            RandomForestClassifier(
                2, max_depth=4, max_features=2, max_bins=max_bins, random_state=seed, device=name
            )
            for name in ("cpu", "cuda")
        )
        with emulating(Device(seed), **SMALL_LAUNCHES | {"large_twig_threads": 128}):
            assert_same_model(*(forest.fit(X, y) for forest in forests))
    X, y = make_table(300, 3, missing=0.1)
    methods = [
        {"tree_method": "exact", "gamma": 2, "reg_lambda": 0},
        {"grow_policy": "lossguide", "max_leaves": 30},
        {"feature_types": ["c", "q", "q"], "max_cat_to_onehot": 1},
    ]
    for seed, params in enumerate(methods * 2):
        model = XGBRegressor(n_estimators=2, max_depth=12, **params)
        table = np.c_[np.rint(4 * abs(X[:, 0])), X[:, 1:]]
        with emulating(Device(seed), **SMALL_LAUNCHES):
            assert_backends_agree(model, {"X": table, "y": y, "eval_set": [(table, y)], "verbose": False})
    X, y = make_table(900, 4)
    for seed in range(3):
        models = (XGBRegressor(booster="gblinear", n_estimators=2, device=name) for name in ("cpu", "cuda"))
        with emulating(Device(seed), **SMALL_LAUNCHES | {"block_threads": 128}):
            np.testing.assert_allclose(*(model.fit(csr_array(X * (X > 0)), y).coef_ for model in models))


def test_the_unchanged_kernels_pass(kernels):
    check_parity()


@pytest.mark.parametrize(
    ("name", "span"), BARRIERS, ids=[f"{name}-{i}" for i, (name, _) in enumerate(BARRIERS)]
)
def test_every_barrier_is_missed(kernels, name, span):
    text = (kernels / name).read_text()
    (kernels / name).write_text(text[: span[0]] + text[span[1] :])
    with pytest.raises((AssertionError, DeviceFault, IndexError)):
        check_parity()


@pytest.mark.parametrize(
    ("name", "right", "wrong"), SHIFTED_INDICES, ids=[case[0] for case in SHIFTED_INDICES]
)
def test_an_index_shifted_by_one_is_noticed(kernels, name, right, wrong):
    text = (kernels / name).read_text()
    assert right in text
    (kernels / name).write_text(text.replace(right, wrong))
    with pytest.raises((AssertionError, DeviceFault, IndexError)):
        check_parity()
