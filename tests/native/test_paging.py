"""Training on a DataIter gives the model of the whole table."""

import gc
import os
import pickle
from importlib import import_module

import numpy as np
import psutil
import pytest
from scipy import sparse

import gpuboost as gb
from tests.helpers.batches import SETTINGS, Batches, even_starts, mixed_frame, sorted_table
from tests.helpers.support import assert_same_model, make_table, run_python


def train(params, matrix, n_rounds=3, evals=None, **options):
    log, evals = {}, [(matrix, "train")] if evals is None else evals
    params = {"max_depth": 4} | params
    booster = gb.train(params, matrix, n_rounds, evals, evals_result=log, verbose_eval=False, **options)
    return booster, log


def assert_same(first, second):
    assert_same_model(first[0].model.ensemble, second[0].model.ensemble)
    assert first[1] == second[1]


def in_memory(params, *arguments, n_rounds=3, **info):
    return train(params | {"device": "cpu"}, gb.DMatrix(*arguments, **info), n_rounds)


def open_page_files(folder):
    paths = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    return [path for path in paths if path.startswith(str(folder))]


@pytest.mark.parametrize("n_pages", [1, 3, 10])
@pytest.mark.parametrize("on_host", [True, False])
def test_the_number_of_pages_changes_no_bit(device, n_pages, on_host):
    X, y = sorted_table(700, 3)
    params = SETTINGS["classes"][1]
    matrix = gb.ExtMemQuantileDMatrix(Batches(even_starts(700, n_pages), X, {"on_host": on_host}, label=y))
    assert_same(train(params, matrix, 2), in_memory(params, X, y, n_rounds=2))
    assert len(matrix._dataset.cache["binned"][1].page.outlines) == n_pages


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_with_weights_and_uneven_or_empty_batches(device, name):
    n_classes, params = SETTINGS[name]
    X, y = sorted_table(500, n_classes)
    weights = np.random.default_rng(0).integers(0, 4, 500) * (np.arange(500) >= 40) / 3
    matrix = gb.ExtMemQuantileDMatrix(Batches([40, 41, 41, 300], X, label=y, weight=weights))
    assert_same(train(params, matrix, 2), in_memory(params, X, y, weight=weights, n_rounds=2))


@pytest.mark.parametrize("kind", [gb.QuantileDMatrix, gb.ExtMemQuantileDMatrix, gb.DMatrix])
@pytest.mark.parametrize("page_bytes", [None, 300_000])
def test_bins_from_a_sample_and_from_rare_values(hardware, kind, page_bytes):
    X, y = make_table(100_000, 5)
    X[:, 1], X[:, 2] = 0, X[:, 2].astype(np.float32)
    X[7::5000, 1], y[7::5000] = np.arange(1, 21), 50
    batches = Batches(even_starts(len(X), 9), X, {"min_cache_page_bytes": page_bytes}, label=y)
    paged = train({"subsample": 0.9}, kind(batches))
    assert_same(paged, in_memory({"subsample": 0.9}, X, y))
    assert paged[0].model.ensemble.feature[0] == 1


def test_batches_of_a_frame_agree_on_their_columns(device):
    frame, y = mixed_frame(600)
    paged = train({}, gb.ExtMemQuantileDMatrix(Batches([200, 400], frame, label=y)), 4)
    whole = in_memory({}, frame, y, n_rounds=4)
    assert_same(paged, whole)
    assert paged[0].model.schema.categories[8].tolist() == ["s", "m", "l"]
    np.testing.assert_array_equal(paged[0].inplace_predict(frame), whole[0].inplace_predict(frame))


@pytest.mark.parametrize("missing", [None, 0])
def test_sparse_batches(missing):
    X, y = make_table(900, 30)
    X = sparse.csr_array(np.where(X > 1.7, X, 0))
    paged = train({}, gb.ExtMemQuantileDMatrix(Batches([300], X, label=y), missing=missing))
    assert_same(paged, in_memory({}, X, y, missing=missing))


def test_batches_on_the_device(cupy):
    X, y = sorted_table(400)
    matrix = gb.ExtMemQuantileDMatrix(Batches([150], cupy.asarray(X), label=cupy.asarray(y)))
    assert_same(train({}, matrix), in_memory({}, X, y))


def test_ranking_and_sampling_by_gradient():
    X, y = make_table(600, 4, 4)
    params = {"objective": "rank:ndcg", "sampling_method": "gradient_based", "subsample": 0.7}
    qid = np.arange(600) // 25
    paged = train(params, gb.ExtMemQuantileDMatrix(Batches([110, 300], X, label=y, qid=qid)))
    assert_same(paged, in_memory(params, X, y, qid=qid))


@pytest.mark.parametrize("has_ref", [True, False])
@pytest.mark.parametrize("pages_training", [True, False])
def test_an_eval_set_in_batches_stops_training_early(device, has_ref, pages_training):
    frame, y = mixed_frame(400)
    rows, held = slice(0, None, 2), slice(1, 250, 2)
    options = {"n_rounds": 30, "early_stopping_rounds": 1}
    whole = gb.DMatrix(frame[rows], y[rows])
    expected = train(
        {"eta": 1, "device": "cpu"}, whole, evals=[(gb.DMatrix(frame[held], y[held]), "v")], **options
    )
    training = (
        gb.ExtMemQuantileDMatrix(Batches([90], frame[rows], label=y[rows])) if pages_training else whole
    )
    valid = Batches([50], frame[held][frame.columns[::-1]], label=y[held])
    valid = gb.ExtMemQuantileDMatrix(valid, ref=training if has_ref else None)
    assert_same(train({"eta": 1}, training, evals=[(valid, "v")], **options), expected)
    assert expected[0].num_boosted_rounds() < 30


def test_predicting_and_continuing_with_base_margins():
    X, y = sorted_table(500, 3)
    params, margins = SETTINGS["classes"][1], X[:, 1:4].clip(-1, 1)
    margins[np.isnan(margins)] = 0
    batches = Batches([123, 400], X, label=y, base_margin=margins)
    matrix, whole = gb.ExtMemQuantileDMatrix(batches), gb.DMatrix(X, y, base_margin=margins)
    first = train(params, matrix, 2)[0]
    assert batches.n_passes == 2  # to survey and to bin; a pass for the sample needs no end
    booster = train(params, matrix, 2, xgb_model=first)[0]
    assert_same_model(booster.model.ensemble, train(params, whole, 4)[0].model.ensemble)
    for kind in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions", "strict_shape"):
        np.testing.assert_array_equal(*(booster.predict(each, **{kind: True}) for each in (matrix, whole)))
    assert (matrix.num_row(), matrix.num_col(), matrix.num_nonmissing()) == (500, 6, whole.num_nonmissing())


def test_only_two_pages_are_on_the_device_and_splits_copy_only_their_columns(emulator):
    X, y = make_table(4000, 128)
    matrix = gb.ExtMemQuantileDMatrix(Batches(even_starts(4000, 10), X, label=y), max_bin=4)
    params = {"max_depth": 2}
    train(params, matrix, 1, evals=[])
    emulator.counts.clear()
    emulator.peak_bytes = 0
    train(params, matrix, 1, evals=[])
    assert emulator.peak_bytes < 0.7 * X.size  # of the two bytes for each value that would stay there
    assert 2 * X.size < emulator.counts["bytes to device"] < 2.2 * X.size


def test_page_files_leave_with_the_matrix_or_with_an_error(tmp_path):
    X, y = make_table(300)
    batches = Batches([100, 200], X, {"cache_prefix": tmp_path / "cache"}, label=y)
    matrix = gb.ExtMemQuantileDMatrix(batches)
    train({}, matrix)
    assert len(open_page_files(tmp_path)) == 1
    del matrix
    gc.collect()
    assert open_page_files(tmp_path) == []

    class Failing(Batches):
        def next(self, input_data):
            if open_page_files(tmp_path):
                raise OSError("the source is gone")
            return super().next(input_data)

    matrix = gb.ExtMemQuantileDMatrix(Failing([100, 200], X, {"cache_prefix": tmp_path}, label=y))
    with pytest.raises(OSError, match="source is gone") as caught:
        train({}, matrix)
    assert caught.traceback
    assert open_page_files(tmp_path) == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("change", ["shuffled", "shorter", "longer"])
def test_an_iterator_that_does_not_repeat_itself_is_refused(change):
    X, y = make_table(300)
    batches = Batches([100, 200], X, label=y)
    batches.edges.pop()
    matrix = gb.QuantileDMatrix(batches)
    if change == "shuffled":
        batches.arrays = {"data": X[::-1], "label": y[::-1]}
    batches.edges = {"shorter": [0, 100], "longer": [0, 100, 200, 300]}.get(change, batches.edges)
    with pytest.raises(ValueError, match="other rows than on its first pass"):
        train({}, matrix)


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no batch has any rows"),
        ([{"data": np.ones((2, 2))}, {"data": np.ones((2, 3))}], "same columns"),
        ([{"data": np.ones((2, 2)), "label": [1, 2]}, {"data": np.ones((2, 2))}], "Only 1 of 2 batches"),
        ([{"data": np.ones((2, 2)), "label": [1, 2, 3]}], "label has 3 values"),
        (
            [{"data": np.ones((2, 2)), "weight": [1]}, {"data": np.ones((2, 2)), "weight": [1] * 3}],
            "weight has",
        ),
        ([{"data": np.ones((2, 2)), "labels": [1, 2]}], "does not take labels"),
        ([{"data": sparse.eye_array(20_000, format="csr")}], "this sparse"),
        ([None], "made 0 call"),
        *(
            ([{"data": np.ones((2, 3)), name: list(each)} for each in pair], f"column 1: {name} has")
            for name, pair in [
                ("feature_names", ["abc", "acb"]),
                ("feature_types", ["qqq", "icq"]),
                ("feature_weights", [(1, 2, 3), (1, 3, 2)]),
            ]
        ),
    ],
)
def test_bad_batches(batches, message):
    class Listed(gb.DataIter):
        def reset(self):
            self.left = list(batches)

        def next(self, input_data):
            if not self.left:
                return False
            if (batch := self.left.pop(0)) is not None:
                input_data(**batch)
            return True

    with pytest.raises((ValueError, TypeError), match=message):
        gb.ExtMemQuantileDMatrix(Listed())


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda matrix: train({"tree_method": "exact"}, matrix), "exact"),
        (lambda matrix: train({"tree_method": "approx"}, matrix), "approx"),
        (lambda matrix: gb.train({"booster": "gblinear"}, matrix), "gblinear"),
        (lambda matrix: train({"rate_drop": 0.1}, matrix), "rate_drop"),
        (lambda matrix: gb.cv({}, matrix), "cv"),
        (lambda matrix: matrix.slice([0]), "slice"),
        (lambda matrix: matrix.get_data(), "get_data"),
    ],
)
def test_what_needs_the_whole_table_is_refused_by_name(use, name):
    X, y = make_table(100)
    with pytest.raises(ValueError, match=f"batches.*{name}"):
        use(gb.ExtMemQuantileDMatrix(Batches([50], X, label=y)))


def test_arguments_that_mean_nothing_here_are_accepted(capsys):
    X, y = make_table(100)
    matrix = gb.QuantileDMatrix(Batches([50], X, label=y), max_quantile_batches=1, data_split_mode=0)
    assert_same(train({}, matrix, callbacks=[gb.callback.EvaluationMonitor(rank=1)]), in_memory({}, X, y))
    assert len(capsys.readouterr().out.splitlines()) == 3
    with pytest.raises(ValueError, match="data_split_mode"):
        gb.DMatrix(X, data_split_mode=1)


def test_pinned_pages_stay_out_of_the_pool_that_rounds_sizes_up(emulator, cupy, monkeypatch):
    X, _ = make_table(300)
    monkeypatch.delattr(cupy.cuda, "alloc_pinned_memory")
    array = cupy.asarray(X)
    np.testing.assert_array_equal(import_module("gpuboost.backends.cuda.paging").pinned_copy(array), X)


def test_a_matrix_of_batches_says_why_it_cannot_be_pickled():
    with pytest.raises(TypeError, match="Pickle its DataIter"):
        pickle.dumps(gb.QuantileDMatrix(Batches([50], make_table(100)[0])))


UNDER_A_CAP = """
import sys
import numpy as np
import gpuboost as gb

def status(name):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(name))

class Generated(gb.DataIter):
    def reset(self):
        self.index = 0

    def next(self, input_data):
        if self.index == int(sys.argv[1]):
            return False
        X = np.random.default_rng(self.index).random((25_000, 200), np.float32)
        input_data(data=X, label=X[:, 0] + X[:, 199] > 1)
        self.index += 1
        return True

imports = status("VmRSS")
log, matrix = {}, gb.ExtMemQuantileDMatrix(Generated(sys.argv[2]))
params = {"objective": "binary:logistic", "eval_metric": "error"}
gb.train(params, matrix, 3, [(matrix, "train")], evals_result=log, verbose_eval=False)
print(status("VmHWM") - imports, log["train"]["error"][-1])
"""


@pytest.mark.slow
def test_a_table_four_times_a_memory_cap_trains_under_it(tmp_path):
    n_batches = 120
    if psutil.disk_usage(str(tmp_path)).free < 2**31:
        pytest.skip("the pages need 1.3 GB of disk")
    run_python(UNDER_A_CAP, 1, tmp_path)  # compiling takes memory of its own
    added_bytes, error = map(float, run_python(UNDER_A_CAP, n_batches, tmp_path).split())
    assert added_bytes < n_batches * 25_000 * 200 * 4 / 4
    assert error < 0.05
