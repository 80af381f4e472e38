"""Training on worker processes gives the model of one process."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import ModuleType

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone

import gpuboost as gb
from gpuboost import dask as dgb
from gpuboost.backends.communicator import Communicator
from gpuboost.dask import group
from gpuboost.data.batches import Paging
from gpuboost.data.dataset import Dataset
from gpuboost.data.inference import BatchSummary
from tests.helpers.batches import SETTINGS, mixed_frame, sorted_table
from tests.helpers.support import assert_same_model, make_table, run_python

pytestmark = pytest.mark.xdist_group("dask")
STARTS = [1, 1500, 1500, 1700, 4100]  # one partition is empty, and one has a single row


def new_client(n_workers):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"GPUBOOST_DEVICE": "cpu"}}
    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, silence_logs=50, **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    yield from new_client(3)


@pytest.fixture
def doomed_client():
    yield from new_client(2)


def spread(client, values, n_workers=3, starts=STARTS):
    """A collection whose partitions take turns among some workers. On two, Dask can make them again."""
    workers, edges = sorted(client.nthreads())[:n_workers], [0, *starts, len(values)]
    parts = [getattr(values, "iloc", values)[first:stop] for first, stop in pairwise(edges)]
    name, first_block = f"part-{uuid.uuid4().hex}", (0,) * (values.ndim - 1)
    futures = [
        client.submit(
            lambda part=part: part,
            key=(name, index, *first_block),
            workers=workers[index % n_workers],
            allow_other_workers=len(client.nthreads()) == 2,
        )
        for index, part in enumerate(parts)
    ]
    if not isinstance(values, np.ndarray):
        return dd.from_delayed(futures, meta=values.iloc[:0], verify_meta=False)
    chunks = (tuple(map(len, parts)), *((size,) for size in values.shape[1:]))
    return da.Array({future.key: future for future in futures}, name, chunks, values.dtype)


def matrix_on(client, X, y, n_workers=3, starts=STARTS, **info):
    info = {name: spread(client, values, n_workers, starts) for name, values in ({"label": y} | info).items()}
    return dgb.DaskDMatrix(client, spread(client, X, n_workers, starts), **info)


def count_members(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())


def wait_until(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class CountsMembers(gb.callback.TrainingCallback):
    def __init__(self, client):
        self.client = client

    def before_training(self, model):
        self.n_members = count_members(self.client)
        return model


def assert_as_in_memory(client, params, matrices, wholes, n_rounds=3, **options):
    """All matrices are scored, and the first is trained on."""
    params, options, log = {"max_depth": 4} | params, options | {"verbose_eval": False}, {}
    evals = [[(matrix, f"set{index}") for index, matrix in enumerate(each)] for each in (matrices, wholes)]
    expected = gb.train(params, wholes[0], n_rounds, evals[1], evals_result=log, **options)
    counter = CountsMembers(client)
    options["callbacks"] = [*options.get("callbacks", []), counter]
    found = dgb.train(client, params, matrices[0], n_rounds, evals=evals[0], **options)
    assert_same_model(found["booster"].model.ensemble, expected.model.ensemble)
    assert found["history"] == log
    assert found["booster"].model.params == expected.model.params
    assert found["booster"].attributes() == expected.attributes()
    return found["booster"], counter.n_members


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_the_number_of_workers_changes_no_bit(client, n_workers):
    X, y = make_table(50_000, 8, 2, missing=0.05)
    X[:, 1] = 0
    X[7::2500, 1], y[7::2500] = np.arange(1, 21), 1
    params = {"objective": "binary:logistic", "subsample": 0.7, "max_depth": 7}
    matrix = matrix_on(client, X, y, n_workers, [9000, 20_001, 21_000, 45_000])
    assert assert_as_in_memory(client, params, [matrix], [gb.DMatrix(X, y)])[1] == n_workers


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_with_weights_and_uneven_or_empty_partitions(client, name):
    n_classes, params = SETTINGS[name]
    X, y = sorted_table(5000, n_classes)
    weights = np.random.default_rng(0).integers(0, 4, 5000) / 3
    weights[1500:1700] = 0
    matrix = matrix_on(client, X, y, weight=weights)
    assert assert_as_in_memory(client, params, [matrix], [gb.DMatrix(X, y, weight=weights)])[1] > 1


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror", "reg:gamma"])
def test_several_targets_with_base_margins(client, objective):
    X, y = sorted_table(5000)
    y, margins = abs(np.stack([y, y + np.nan_to_num(X[:, 1])], axis=1)), np.nan_to_num(X[:, 2:4]) / 9
    matrices = [matrix_on(client, X, y, base_margin=margins)], [gb.DMatrix(X, y, base_margin=margins)]
    assert_as_in_memory(client, {"objective": objective}, *matrices)


@pytest.mark.parametrize(("n_training", "n_valid"), [(3, 1), (2, 3)])
def test_early_stopping_on_frames_that_other_workers_hold(client, n_training, n_valid):
    frame, y = mixed_frame(6000)
    is_held, y = np.arange(6000) % 6 == 0, pd.Series(y)
    matrices = [
        matrix_on(client, frame[~is_held], y[~is_held], n_training),
        matrix_on(client, frame[is_held], y[is_held], n_valid, [300, 700]),
    ]
    wholes = [gb.DMatrix(frame[rows], y[rows]) for rows in (~is_held, is_held)]
    callbacks = [gb.callback.LearningRateScheduler(lambda epoch: 1 / (1 + epoch / 50))]
    booster, _ = assert_as_in_memory(
        client, {}, matrices, wholes, 60, early_stopping_rounds=1, callbacks=callbacks
    )
    assert booster.best_iteration + 2 == booster.num_boosted_rounds() < 60


@pytest.mark.parametrize("change", ["load_model", "feature_names"])
def test_a_callback_can_replace_the_model(client, change):
    X, y = make_table(5000, 3)
    saved = gb.train({"max_depth": 1}, gb.DMatrix(X, y), 5).save_raw()

    class Replaces(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if change == "load_model" and epoch == 1:
                model.load_model(saved)
            elif change == "feature_names" and epoch < 2:
                model.feature_names = ["a", "b", "c"] if epoch == 0 else model.feature_names

    booster, _ = assert_as_in_memory(
        client, {}, [matrix_on(client, X, y)], [gb.DMatrix(X, y)], callbacks=[Replaces()]
    )
    expected = (7, None) if change == "load_model" else (3, ["a", "b", "c"])
    assert (booster.num_boosted_rounds(), booster.feature_names) == expected


def test_a_custom_objective_and_metric(client):
    X, y = sorted_table(5000)
    weights = np.arange(5000) % 3 * 1.0

    def objective(margins, matrix):
        return (margins - matrix.get_label()) * (1 + matrix.get_weight()), np.ones(len(margins))

    def median_error(predictions, matrix):
        return "median", np.median(abs(predictions - matrix.get_label())[matrix.get_weight() > 0])

    matrices = [matrix_on(client, X, y, weight=weights)], [gb.DMatrix(X, y, weight=weights)]
    assert_as_in_memory(client, {}, *matrices, obj=objective, custom_metric=median_error)


def test_a_custom_objective_on_a_worker_whose_weights_are_all_zero(client):
    (X, y), weights = sorted_table(5000), np.arange(5000) // 2500 * 1.0

    def objective(margins, matrix):
        return (margins - matrix.get_label()) * (1 + matrix.get_weight()), np.ones(len(margins))

    matrices = [matrix_on(client, X, y, 2, [2500], weight=weights)], [gb.DMatrix(X, y, weight=weights)]
    assert_as_in_memory(client, {}, *matrices, obj=objective)
    with pytest.raises(ValueError, match="All of weight is zero"):
        dgb.train(client, {}, matrix_on(client, X, y, weight=0 * weights), obj=objective)


def test_categories_that_only_rows_of_weight_zero_hold(client):
    frame, y = mixed_frame(5000)
    frame.loc[1500:1699, "town"] = "z"  # a whole partition
    y, weights = pd.Series(y), ~frame["town"].isin(["c", "z"]) * 1.0
    matrices = [matrix_on(client, frame, y, weight=weights)], [gb.DMatrix(frame, y, weight=weights)]
    assert_as_in_memory(client, {}, *matrices)
    for objective in (None, lambda y, scores, sample_weight: ((scores - y) * sample_weight, sample_weight)):
        model = dgb.DaskXGBRegressor(n_estimators=2, objective=objective)
        local, model.client = gb.XGBRegressor(**model.get_params()).fit(frame, y, weights), client
        assert_same_model(model.fit(*(spread(client, each) for each in (frame, y, weights))), local)


def test_workers_in_this_process_and_dasks_own_column_types(monkeypatch):
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")  # seek no route
    frame, y = mixed_frame(2000)
    labels = pd.Series(np.where(y > 2, "high", "low"), dtype=object)
    X_lazy, y_lazy = dd.from_pandas(frame, 4).astype({"town": "category"}), dd.from_pandas(labels, 4)
    assert not X_lazy["town"].cat.known
    cluster = LocalCluster(n_workers=2, processes=False, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        model = gb.dask.DaskXGBClassifier(n_estimators=2, device="cpu").fit(X_lazy, y_lazy)
        predictions = model.predict(X_lazy).compute()
    local = gb.XGBClassifier(n_estimators=2).fit(frame, labels)
    assert_same_model(model, local)
    assert predictions.tolist() == local.predict(frame).tolist()


@pytest.mark.parametrize("threat", ["idle timeout", "adaptive scaling"])
def test_a_cluster_does_not_take_a_fit_for_idleness(monkeypatch, threat):
    monkeypatch.setattr("distributed.utils._get_ip", lambda *_, **__: "127.0.0.1")  # seek no route
    (X, y), params = sorted_table(5000), {"device": "cpu"}
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}

    class Dawdles(gb.callback.TrainingCallback):
        def before_training(self, model):
            if threat == "idle timeout":
                cluster.scheduler.idle_timeout = 0.3
            else:
                cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
            time.sleep(1.5)
            cluster.scheduler.idle_timeout = None
            assert client.submit(abs, -1).result(timeout=20) == 1  # a thread is still free
            return model

    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        found = dgb.train(client, params, matrix_on(client, X, y, 2), 3, callbacks=[Dawdles()])["booster"]
        wait_until(lambda: not any(client.processing().values()))
    assert_same_model(found.model.ensemble, gb.train(params, gb.DMatrix(X, y), 3).model.ensemble)


def test_partitions_are_found_again_if_their_worker_has_retired(client, monkeypatch):
    def stale_once(client, batches):
        monkeypatch.undo()
        return [each._replace(address=retired) for each in group.locate(client, batches)]

    retired, (X, y) = "a-retired-worker", sorted_table(5000)
    monkeypatch.setattr(group, "locate", stale_once)
    assert_as_in_memory(client, {}, [matrix_on(client, X, y)], [gb.DMatrix(X, y)])
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))


def test_dask_is_imported_on_first_use():
    code = "import sys, gpuboost as xgb; print('distributed' in sys.modules, xgb.dask.train.__name__)"
    assert run_python(code).split() == ["False", "train"]


def test_the_estimators_are_the_ordinary_ones(client, tmp_path):
    frame, y = mixed_frame(5000)
    labels = pd.Series(np.array(["low", "mid", "high"])[np.digitize(y, [0.5, 3])])
    X_spread, options = spread(client, frame), {"n_estimators": 3, "subsample": 0.8}
    for kind, local_kind, target in [
        (dgb.DaskXGBRegressor, gb.XGBRegressor, pd.Series(y)),
        (dgb.DaskXGBRFRegressor, gb.XGBRFRegressor, pd.Series(y)),
        (dgb.DaskXGBRFClassifier, gb.XGBRFClassifier, labels),
        (dgb.DaskXGBClassifier, gb.XGBClassifier, labels),
    ]:
        model, y_spread = clone(kind(**options)), spread(client, target)
        model.client = client
        model.fit(X_spread, y_spread, eval_set=[(X_spread, y_spread)], verbose=False)
        local = local_kind(**options).fit(frame, target, eval_set=[(frame, target)], verbose=False)
        assert_same_model(model, local)
        assert model.evals_result() == local.evals_result()
        np.testing.assert_array_equal(client.compute(model.predict(X_spread)).result(), local.predict(frame))
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), local.predict(frame))
        assert model.score(X_spread, y_spread) == local.score(frame, target)
        gb.save(model, tmp_path / "model")
        loaded = gb.load(tmp_path / "model")
        assert type(loaded) is type(model.to_local()) is local_kind
        assert_same_model(loaded, local)
    found = client.compute(model.predict_proba(X_spread)).result()
    pd.testing.assert_frame_equal(found, pd.DataFrame(local.predict_proba(frame)))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (gb.RandomForestClassifier, "predict_proba"),
        (gb.AdaBoostClassifier, "decision_function"),
        (gb.GradientBoostingRegressor, "predict"),
        (gb.XGBClassifier, "shap_values"),
    ],
)
def test_any_model_predicts(client, kind, method):
    X, y = sorted_table(5000, 3)
    model = kind(n_estimators=3).fit(X[::10], y[::10])
    lazy = dgb.predict(client, model, spread(client, X).rechunk({1: 4}), method=method)
    assert lazy.shape == getattr(model, method)(X).shape
    np.testing.assert_array_equal(client.compute(lazy).result(), getattr(model, method)(X))


def test_a_booster_predicts_with_its_options(client):
    X, y = sorted_table(5000)
    matrix, whole = matrix_on(client, X, y, base_margin=y / 2), gb.DMatrix(X, y, base_margin=y / 2)
    output = dgb.train(client, {}, matrix, 3)
    for options in ({}, {"pred_contribs": True}, {"pred_leaf": True}, {"iteration_range": (0, 1)}):
        found = client.compute(dgb.predict(client, output, matrix, **options)).result()
        np.testing.assert_array_equal(found, output["booster"].predict(whole, **options))
    lazy = dgb.inplace_predict(client, output, spread(client, X), base_margin=spread(client, y / 2))
    np.testing.assert_array_equal(client.compute(lazy).result(), output["booster"].predict(whole))


def test_the_client_predicts_nothing_and_a_matrix_keeps_its_missing_value(client, monkeypatch):
    X, y = sorted_table(5000)
    model = gb.XGBRegressor(n_estimators=2).fit(X, y)
    expected = model.predict(X)
    monkeypatch.delattr("gpuboost.prediction.open_prediction_backend")
    X_spread = spread(client, np.nan_to_num(X, nan=-9))
    matrix = dgb.DaskQuantileDMatrix(client, X_spread, missing=-9, max_quantile_batches=2)
    found = client.compute(dgb.predict(client, model.get_booster(), matrix)).result()
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="DaskDMatrix's missing"):
        dgb.predict(client, model, matrix)


def test_two_runs_share_a_cluster(client):
    X, y = sorted_table(5000)
    matrix = matrix_on(client, X, y)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda _: dgb.train(client, {}, matrix, 5), range(2)))
    assert_same_model(*(output["booster"].model.ensemble for output in outputs))


def test_the_clients_cached_list_of_workers_is_not_trusted(client, monkeypatch):
    monkeypatch.setattr(client, "scheduler_info", lambda **_: {"workers": {}})
    monkeypatch.setattr(group, "_POLL_SECONDS", 0.001)
    X, y = sorted_table(5000)
    assert_as_in_memory(client, {}, [matrix_on(client, X, y)], [gb.DMatrix(X, y)])


def test_failed_fits_leave_nothing_on_the_workers(client):
    def count_remains(dask_worker):
        gc.collect()
        kinds = (gb.DMatrix, dgb.worker.TrainingActor, dgb.transport.Transport)
        n_objects = sum(issubclass(type(each), kinds) for each in gc.get_objects())
        return n_objects + len(dask_worker.active_keys)

    X, y = sorted_table(5000, 2)
    y[1600] = 7
    matrix = matrix_on(client, X, y)
    for _ in range(5):
        with pytest.raises(ValueError, match="between 0 and 1"):
            dgb.train(client, {"objective": "binary:logistic"}, matrix)
    wait_until(lambda: not any(client.run(count_remains).values()))


def test_an_error_on_one_worker_ends_the_run_on_all(client):
    X, y = sorted_table(5000, 2)
    y[1600] = 7
    with pytest.raises(ValueError, match="between 0 and 1") as caught:
        dgb.train(client, {"objective": "binary:logistic"}, matrix_on(client, X, y))
    assert "On the worker at" in caught.value.__notes__[0]
    wait_until(lambda: count_members(client) == 0)


@pytest.mark.parametrize("kind", ["two arguments", "unknown module", "unknown cause", "lock", "exit", "stop"])
def test_an_error_that_cannot_travel_keeps_its_text(client, kind):
    def objective(margins, matrix):
        class TwoArguments(Exception):
            def __init__(self, first, second):
                super().__init__(f"{first} {second}")

        module = sys.modules["only_on_workers"] = ModuleType("only_on_workers")
        module.__file__ = "only_on_workers.py"
        module.Unknown = type("Unknown", (Exception,), {"__module__": module.__name__})
        if kind == "unknown cause":
            raise KeyError("no luck") from module.Unknown()
        raise {
            "two arguments": TwoArguments("no", "luck"),
            "unknown module": module.Unknown("no luck"),
            "lock": ValueError("no luck", threading.Lock()),
            "exit": SystemExit("no luck"),
            "stop": StopIteration("no luck"),
        }[kind]

    with pytest.raises(KeyError if kind == "unknown cause" else RuntimeError) as caught:
        dgb.train(client, {}, matrix_on(client, *sorted_table(5000)), obj=objective)
    assert "no luck" in str(caught.value)
    assert "in objective" in caught.value.__notes__[-1]
    wait_until(lambda: count_members(client) == 0)


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"booster": "gblinear"},
        {"objective": "rank:ndcg"},
        {"sampling_method": "gradient_based", "subsample": 0.5},
    ],
)
def test_what_cannot_be_distributed_is_refused_by_name(client, params):
    with pytest.raises(ValueError, match=next(iter(params.values()))):
        dgb.train(client, params, matrix_on(client, *sorted_table(5000)))


def test_settings_for_a_tracker_are_refused_by_name(client):
    X, y = sorted_table(5000)
    with pytest.raises(TypeError, match="coll_cfg"):
        dgb.train(client, {}, matrix_on(client, X, y), coll_cfg=object())
    with pytest.raises(ValueError, match="coll_cfg"):
        dgb.DaskXGBRegressor(coll_cfg=object()).fit(spread(client, X), spread(client, y))


def test_labels_that_do_not_match_their_rows_are_refused(client):
    X, y = sorted_table(5000)
    frame, labels = spread(client, pd.DataFrame(X), starts=[2000]), pd.Series(y)
    with pytest.raises(ValueError, match="partitioned alike"):
        dgb.DaskDMatrix(client, frame, spread(client, labels))
    with pytest.raises(TypeError, match="label must be a Dask"):
        dgb.DaskDMatrix(client, frame, y)
    swapped = labels.iloc[[1, 0, *range(2, 5000)]]
    for other, starts, message in [(labels, [2001], "label has 2"), (swapped, [2000], "another order")]:
        with pytest.raises(ValueError, match=message):
            dgb.train(client, {}, dgb.DaskDMatrix(client, frame, spread(client, other, starts=starts)))


@pytest.mark.parametrize("index", [pd.RangeIndex(400), pd.Index([f"row {i:03}" for i in range(400)])])
@pytest.mark.parametrize("disorder", ["reversed", "shuffled"])
def test_rows_that_lie_in_other_partitions_are_refused(client, index, disorder):
    X, y = make_table(400, 3)
    frame, labels = pd.DataFrame(X, index), pd.Series(abs(y), index)
    X_lazy, good = dd.from_pandas(frame, 4), dd.from_pandas(labels, 4)
    shuffled = dd.from_pandas(labels.sample(frac=1, random_state=0), 4, sort=False)
    bad = good.partitions[::-1] if disorder == "reversed" else shuffled
    model = dgb.DaskXGBRegressor(n_estimators=1)
    model.client = client
    model.fit(X_lazy, good)
    for name, call in [
        ("label", lambda: dgb.train(client, {}, dgb.DaskDMatrix(client, X_lazy, bad))),
        ("weight", lambda: dgb.train(client, {}, dgb.DaskDMatrix(client, X_lazy, good, weight=bad))),
        ("base_margin", lambda: client.compute(model.predict(X_lazy, base_margin=bad)).result()),
        ("y", lambda: model.score(X_lazy, bad)),
        ("label", lambda: model.fit(X_lazy, good, eval_set=[(X_lazy, bad)])),
    ]:
        with pytest.raises(ValueError, match=f"rows of {name} are in another order"):
            call()


def test_labels_with_an_unrelated_index_are_paired_by_position(client):
    X, y = make_table(400, 3)
    frame, labels = dd.from_pandas(pd.DataFrame(X), 4), dd.from_pandas(pd.Series(y), 4)
    matrix = dgb.DaskDMatrix(client, frame, labels.reset_index(drop=True))
    assert_as_in_memory(client, {}, [matrix], [gb.DMatrix(X, y)])
    model, array = dgb.DaskXGBRegressor(n_estimators=2), labels.to_dask_array()
    model.client = client
    assert model.fit(frame, array).score(frame, array) == gb.XGBRegressor(n_estimators=2).fit(X, y).score(
        X, y
    )


@pytest.mark.parametrize("fate", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_training_resumes_after_a_worker_is_lost(doomed_client, tmp_path, monkeypatch, fate):
    client, (X, y) = doomed_client, sorted_table(5000)
    params, matrix = {"subsample": 0.5}, matrix_on(client, X, y, 2)
    address, victim = max(client.run(os.getpid).items())

    def objective(margins, rows):
        rows.n_calls = getattr(rows, "n_calls", 0) + 1
        if rows.n_calls == 6 and os.getpid() == victim:
            os.kill(victim, fate)
        return margins - rows.get_label(), np.ones(len(margins))

    class Impatient(gb.callback.TrainingCheckPoint):
        def after_iteration(self, model, epoch, evals_log):
            monkeypatch.setattr(group, "SILENCE_SECONDS", 10.0)  # now that nothing is left to compile
            return super().after_iteration(model, epoch, evals_log)

    checkpoints = Impatient(tmp_path, interval=2)
    with pytest.raises(dgb.WorkerLostError, match="xgb_model"):
        dgb.train(client, params, matrix, 10, obj=objective, callbacks=[checkpoints])
    if fate == signal.SIGSTOP:
        os.kill(victim, signal.SIGKILL)
    wait_until(lambda: address not in client.nthreads())

    saved = max(tmp_path.iterdir())
    assert saved.name == "model_4.ubj"
    resumed = dgb.train(client, params, matrix, 5, obj=objective, xgb_model=saved)["booster"]
    assert_same_model(
        resumed.model.ensemble, gb.train(params, gb.DMatrix(X, y), 10, obj=objective).model.ensemble
    )


class ThreadCommunicator(Communicator):
    size = 2

    def __init__(self, rank, slots, barrier, runs, n_rows):
        self.rank, self.slots, self.barrier, self.runs, self.n_rows = rank, slots, barrier, runs, n_rows

    def allgather(self, value):
        self.slots[self.rank] = value
        self.barrier.wait()
        values = list(self.slots)
        self.barrier.wait()
        return values

    def allreduce(self, integers):
        integers[...] = sum(self.allgather(integers.copy()))  # the other thread may still be reading
        return integers


@pytest.mark.parametrize("name", ["sampled", "binary", "quantiles"])
def test_a_gpu_and_a_cpu_train_together(cuda, name):
    n_classes, params = SETTINGS[name]
    (X, y), params = sorted_table(2600, n_classes), params | {"max_depth": 4}
    survey, shared = BatchSummary.of(X, None, None, None), ([None, None], threading.Barrier(2, timeout=200))

    def train(matrix, device):
        log = {}
        booster = gb.train(
            params | {"device": device}, matrix, 3, [(matrix, "t")], evals_result=log, verbose_eval=0
        )
        return booster.model.ensemble, log

    def take_part(rank, device, runs):
        table = survey.table(
            lambda: (X[run] for run in runs), Paging(), ThreadCommunicator(rank, *shared, runs, 2600)
        )
        matrix = gb.DMatrix.of(Dataset.of(table))
        matrix.set_label(np.concatenate([y[run] for run in runs]))
        return train(matrix, device)

    runs = [[range(300), range(1000, 2100)], [range(300, 1000), range(2100, 2600)]]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(take_part, [0, 1], ["cuda", "cpu"], runs))
    expected, expected_log = train(gb.DMatrix(X, y), "cpu")
    for ensemble, log in results:
        assert_same_model(ensemble, expected)
        assert log == expected_log
