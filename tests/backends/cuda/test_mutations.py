"""The kernels have no race and no needless barrier, and the comparison with the CPU notices a broken one."""

import ctypes
import re
import shutil
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import count
from unittest import mock

import numpy as np
import pytest

from benchmarks.gpu_visit.every_kernel import WORKLOADS
from gpuboost import RandomForestClassifier, XGBRegressor
from gpuboost.backends.cuda import source
from tests.emulator import Device, DeviceFault, emulating
from tests.emulator.compiler import scheduler
from tests.emulator.kernels import checking_races
from tests.helpers.parity import assert_backends_agree
from tests.helpers.support import SMALL_LAUNCHES, assert_same_model, make_table

pytestmark = pytest.mark.xdist_group("mutations")  # so that only one worker runs the workloads

BARRIER = re.compile(r"__syncthreads\(\);")
KERNELS = {path.name: path.read_text() for path in sorted(source.KERNEL_FOLDER.iterdir())}
BARRIERS = [
    f"{name}:{len(text[: match.end()].splitlines())}"
    for name, text in KERNELS.items()
    for match in BARRIER.finditer(text)
]


@contextmanager
def compiling(changed, folder):
    """Make the backend compile a copy of the kernels in which some files have another text."""
    shutil.copytree(source.KERNEL_FOLDER, folder, dirs_exist_ok=True)
    for name, text in changed.items():
        (folder / name).write_text(text)
    source.kernel_source.cache_clear()
    try:
        with mock.patch.object(source, "KERNEL_FOLDER", folder):
            yield
    finally:
        source.kernel_source.cache_clear()


@pytest.fixture(scope="module")
def run_without(tmp_path_factory):
    """Checks a workload for races with one barrier removed, or none. One build serves for every barrier."""
    numbers, folder = count(), tmp_path_factory.mktemp("kernels")
    numbered = {
        name: BARRIER.sub(lambda _: f"keeps_barrier({next(numbers)}) ? __syncthreads() : void();", text)
        for name, text in KERNELS.items()
    }

    def run(barrier, workload):
        """Returns the barriers that were reached."""
        is_reached = (ctypes.c_bool * len(BARRIERS)).in_dll(scheduler(), "reached_barriers")
        is_reached[:] = [False] * len(BARRIERS)
        removed = ctypes.c_int.in_dll(scheduler(), "removed_barrier")
        removed.value = BARRIERS.index(barrier) if barrier else -1
        tuning = SMALL_LAUNCHES | {"large_subtree_threads": 128}
        with compiling(numbered, folder), checking_races(), emulating(Device(), **tuning):
            WORKLOADS[workload]()
        return [barrier for barrier, was_reached in zip(BARRIERS, is_reached, strict=True) if was_reached]

    return run


@pytest.fixture(scope="module")
def unchanged(run_without):
    """With every barrier in place: the workloads that reach each, and the faults of those that failed."""
    workloads, faults = defaultdict(list), {}
    for workload in WORKLOADS:
        try:
            for barrier in run_without(None, workload):
                workloads[barrier].append(workload)
        except DeviceFault as fault:
            faults[workload] = fault
    return workloads, faults


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_kernels_have_no_race(unchanged, workload):
    _, faults = unchanged
    if workload in faults:
        raise faults[workload]


@pytest.mark.parametrize("barrier", BARRIERS)
def test_every_barrier_is_missed(run_without, unchanged, barrier):
    workloads, _ = unchanged
    assert workloads[barrier], "nothing in benchmarks/gpu_visit/every_kernel.py reaches it"
    with pytest.raises(DeviceFault):
        [run_without(barrier, workload) for workload in workloads[barrier]]


def compare_boosting(n_rows=300, **params):
    X, y = make_table(n_rows, 3, missing=0.1)
    X[:, 0] = np.rint(4 * abs(X[:, 0]))
    model = XGBRegressor(**{"n_estimators": 2, "max_depth": 12} | params)
    assert_backends_agree(model, {"X": X, "y": y, "eval_set": [(X, y)], "verbose": False})


def compare_forests(n_classes, max_bins):
    X, y = make_table(1100, 3, n_classes, missing=0.1)
    forest = partial(
        RandomForestClassifier, 2, max_depth=4, max_features=2, max_bins=max_bins, random_state=0
    )
    assert_same_model(*(forest(device=name).fit(X, y) for name in ("cpu", "cuda")))


COMPARISONS = {
    "hist": partial(compare_boosting, 900, max_depth=4, max_bin=50),
    "exact": partial(compare_boosting, tree_method="exact", gamma=2, reg_lambda=0),
    "leaf-wise": partial(compare_boosting, grow_policy="lossguide", max_leaves=30),
    "categories": partial(compare_boosting, feature_types=["c", "q", "q"], max_cat_to_onehot=1),
    "exact forest": partial(compare_forests, 2, None),
}

SHIFTED_INDICES = [
    ("binning.cu", "hist", "cuts.keys[cell + length / 2 - 1]", "cuts.keys[cell + length / 2]"),
    ("gradients.cu", "hist", "targets.labels[row]", "targets.labels[row + 1]"),
    ("histogram.cuh", "hist", "piece.stats[rows[i]]", "piece.stats[rows[i] + 1]"),
    ("split.cuh", "hist", ": built[n_bins];", ": built[n_bins - 1];"),
    ("ordering.cuh", "exact forest", "order[layer * length + i];", "order[layer * length + i + 1];"),
    ("subtrees.cu", "exact forest", "n - 1 - (i - lefts_before)", "n - (i - lefts_before)"),
    ("nodes.cuh", "hist", "child_index, best.bin + 1, span", "child_index, best.bin, span"),
    ("categories.cuh", "categories", "up_to(bin) - up_to(bin - 1)", "up_to(bin) - up_to(bin - 2)"),
    ("sweep.cu", "exact", "turn == 0 ? i + 1 :", "turn == 0 ? i :"),
    ("trimming.cuh", "leaf-wise", "n_wanted = params.max_leaves - 1", "n_wanted = params.max_leaves - 2"),
    ("partition.cuh", "hist", "segment.end - int(moved >> 32)", "segment.end - 1 - int(moved >> 32)"),
    ("predict.cu", "hist", "blockDim.x + threadIdx.x] =", "blockDim.x + threadIdx.x + 1] ="),
]


@pytest.mark.parametrize("comparison", COMPARISONS)
def test_the_unchanged_kernels_pass(comparison):
    with emulating(Device(), **SMALL_LAUNCHES):
        COMPARISONS[comparison]()


@pytest.mark.parametrize(
    ("name", "comparison", "right", "wrong"), SHIFTED_INDICES, ids=[case[0] for case in SHIFTED_INDICES]
)
def test_an_index_shifted_by_one_is_noticed(tmp_path, name, comparison, right, wrong):
    assert right in KERNELS[name]
    with (
        compiling({name: KERNELS[name].replace(right, wrong)}, tmp_path),
        emulating(Device(), **SMALL_LAUNCHES),
        pytest.raises((AssertionError, DeviceFault, IndexError)),
    ):
        COMPARISONS[comparison]()
