"""A GPU's scores are read many rounds at a time, and nothing but the number of waits shows it."""

import math
from collections import Counter
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import gpuboost
from gpuboost import ClusteredXGBClassifier, DMatrix, XGBClassifier, XGBRegressor, callback
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.training.xgb import evaluation, trainer
from gpuboost.training.xgb.evaluation import UnreadTotals
from gpuboost.training.xgb.trainer import read_in_batches
from tests.helpers.support import assert_same_model, make_table

SMALL = {"max_depth": 2, "max_bin": 8, "learning_rate": 0.9, "min_child_weight": 0.1}
HOST_WORK = ("syncs", "array operations", "allocations", "uploads")


@pytest.fixture(autouse=True)
def _as_on_a_fast_device(monkeypatch):
    monkeypatch.setattr(trainer, "_SHOWN_BATCH_SECONDS", math.inf)


@pytest.fixture
def reads(monkeypatch):
    """The number of totals in each copy from a GPU."""
    sizes, read = [], UnreadTotals._read

    def counted(self):
        if self._n_used and self._backend.is_asynchronous:
            sizes.append(self._n_used)
        read(self)

    monkeypatch.setattr(UnreadTotals, "_read", counted)
    return sizes


def matrices(n_classes=None, **info):
    X, y = make_table(160, 3, n_classes)
    return DMatrix(X[:80], y[:80], **info), DMatrix(X[80:], y[80:], **info)


def assert_same_training(capsys, params, n_rounds=40, **options):
    """The CPU reads each round's scores at once. Returns their log."""
    training, held = matrices()
    results = []
    for device in ("cpu", "cuda"):
        evals, log = [(training, "train"), (held, "held")], {}
        booster = gpuboost.train(
            SMALL | params | {"device": device}, training, n_rounds, evals, evals_result=log, **options
        )
        results.append((booster.model.learned, log, booster.attributes(), capsys.readouterr().out))
    assert_same_model(results[0][0], results[1][0])
    assert results[0][1:] == results[1][1:]
    return log


@pytest.mark.parametrize(
    ("params", "callbacks"),
    [
        ({"eval_metric": ["mae", "rmse"]}, []),
        ({"rate_drop": 0.3, "num_parallel_tree": 2, "subsample": 0.8}, []),
        ({}, [callback.EarlyStopping(3, save_best=True, min_delta=0.01)]),
        ({}, [callback.LearningRateScheduler(lambda epoch: 1 / (1 + epoch % 3))]),
    ],
)
def test_early_stopping_ends_at_the_same_round(cuda, capsys, reads, params, callbacks):
    log = assert_same_training(capsys, params, early_stopping_rounds=4, verbose_eval=3, callbacks=callbacks)
    n_rounds = len(log["held"]["rmse"])
    assert n_rounds < 40
    assert len(reads) == n_rounds if "rate_drop" in params else len(reads) < n_rounds  # dart waits anyway
    assert sum(reads) == sum(len(scores) for metrics in log.values() for scores in metrics.values())


def test_a_continued_model_counts_its_earlier_rounds(cuda, capsys):
    earlier = gpuboost.train(SMALL | {"device": "cpu", "learning_rate": 0.1}, matrices()[0], 3)
    log = assert_same_training(capsys, {}, early_stopping_rounds=3, xgb_model=earlier, verbose_eval=False)
    assert len(log["held"]["rmse"]) < 40


def test_a_linear_model_stops_with_the_weights_of_its_best_round(cuda):
    training, held = matrices()
    params, options = {"booster": "gblinear", "learning_rate": 0.2}, {"verbose_eval": False}
    stopping = [callback.EarlyStopping(3, min_delta=0.02)]
    stopped = gpuboost.train(params, training, 40, [(held, "held")], callbacks=stopping, **options)
    assert stopped.num_boosted_rounds() == stopped.best_iteration + 1
    expected = gpuboost.train(params, training, stopped.num_boosted_rounds())
    np.testing.assert_allclose(stopped.model.learned.weights, expected.model.learned.weights, rtol=1e-12)


def test_a_checkpoint_ends_a_batch(cuda, capsys, reads, tmp_path):
    saving = [callback.TrainingCheckPoint(tmp_path, interval=3)]
    assert_same_training(capsys, {}, 8, callbacks=saving, verbose_eval=False)
    assert reads == [2, 6, 6, 2]
    for index in (3, 6):
        assert gpuboost.Booster(model_file=tmp_path / f"model_{index}.ubj").num_boosted_rounds() == index + 1


@pytest.mark.parametrize(
    ("rates", "error", "n_lines"), [([0.1] * 4, ValueError, 4), ([0.1] * 3 + [1e100] * 2, OverflowError, 3)]
)
def test_the_rounds_before_an_error_are_printed_and_the_first_error_is_raised(
    cuda, capsys, rates, error, n_lines
):
    X, y = make_table(80, 3)
    model = XGBRegressor(max_depth=2, objective="count:poisson", eval_metric="rmse")
    model.set_params(callbacks=[callback.LearningRateScheduler(rates)])
    with pytest.raises(error):
        model.fit(X, abs(y), eval_set=[(X, abs(y))], verbose="scores")
    assert len(capsys.readouterr().out.splitlines()) == n_lines


def test_an_interrupt_in_a_batch_frees_the_device(emulator, monkeypatch):
    X, y = make_table(80, 3)
    launch, n_scored = Gpu.launch, count()

    def interrupted(self, kernel, *arguments):
        if kernel == "measures.total_blocks" and next(n_scored) == 3:
            raise KeyboardInterrupt
        launch(self, kernel, *arguments)

    monkeypatch.setattr(Gpu, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt) as kept:
        XGBRegressor(**SMALL).fit(X, y, eval_set=[(X, y)], verbose=False)
    assert (kept.type, emulator.used_bytes) == (KeyboardInterrupt, 0)


def test_the_users_code_sees_every_round(cuda, reads):
    class Subclass(callback.EarlyStopping):
        def after_iteration(self, model, epoch, evals_log):
            seen.append((model.model.n_rounds, len(evals_log["held"]["rmse"])))
            return super().after_iteration(model, epoch, evals_log)

    seen, (training, held) = [], matrices()
    for options in (
        {"callbacks": [Subclass(9)]},
        {"custom_metric": lambda predictions, matrix: ("mean", predictions.mean())},
        {"obj": lambda scores, matrix: (scores - matrix.get_label(), np.ones(80))},
    ):
        gpuboost.train(SMALL, training, 3, [(held, "held")], verbose_eval=False, **options)
    assert seen == [(1, 1), (2, 2), (3, 3)]
    assert reads == [1] * 9


def test_one_wait_serves_all_folds(cuda, reads):
    options = {"nfold": 2, "early_stopping_rounds": 3, "as_pandas": False}
    first, second = (
        gpuboost.cv(SMALL | {"device": name}, matrices()[0], 30, **options) for name in ("cpu", "cuda")
    )
    assert first == second
    assert reads[0] == 4 * 2 * 2  # rounds, folds and eval sets
    assert sum(reads) == 4 * (len(first["test-rmse-mean"]) + 3)


def test_clustered_members_stop_at_the_same_rounds(cuda, reads):
    X, y = make_table(150, 3, n_classes=2)
    member = XGBClassifier(n_estimators=20, early_stopping_rounds=3, **SMALL)
    first, second = (
        ClusteredXGBClassifier(member, 2, 2, random_state=0, device=name).fit(X, y)
        for name in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert reads[0] == 4


@pytest.mark.parametrize(
    ("params", "n_classes", "n_launches"),
    [
        ({}, None, 1),
        ({"objective": "binary:logistic", "eval_metric": ["logloss", "error", "auc", "aucpr"]}, 2, 13),
        ({"objective": "multi:softprob", "num_class": 3, "eval_metric": ["mlogloss", "merror"]}, 3, 4),
        ({"objective": "reg:absoluteerror"}, None, 3),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, None, 7),
        *[
            ({"objective": name, "lambdarank_pair_method": method}, 2, n_launches)
            for name, n_launches in {"rank:pairwise": 7, "rank:ndcg": 7, "rank:map": 11}.items()
            for method in ("topk", "mean")
        ],
    ],
)
def test_a_round_only_launches_kernels(emulator, monkeypatch, params, n_classes, n_launches):
    """`n_launches` are those of kernels/measures.cu and kernels/ranking.cu."""
    launch, stages = Gpu.launch, Counter()

    def counted(self, kernel, *arguments):
        stages[kernel.partition(".")[0]] += 1
        launch(self, kernel, *arguments)

    def rate(epoch):
        before_rounds.append(emulator.counts + stages)
        return 0.5

    monkeypatch.setattr(Gpu, "launch", counted)
    is_ranking = params.get("objective", "").startswith("rank:")
    before_rounds, (training, held) = [], matrices(n_classes, group=[30, 50] if is_ranking else None)
    options = {"early_stopping_rounds": 9, "callbacks": [callback.LearningRateScheduler(rate)]}
    gpuboost.train(SMALL | params, training, 4, [(held, "held")], verbose_eval=False, **options)
    in_round = before_rounds[3] - before_rounds[2]
    assert [in_round[name] for name in HOST_WORK] == [0] * len(HOST_WORK)
    assert in_round["measures"] + in_round["ranking"] == n_launches


@pytest.mark.parametrize(
    ("round_seconds", "is_shown", "sizes"),
    [(1e-4, True, [1, 32, 7]), (0.015, True, [1, 13, 13, 13]), (9, True, [1] * 40), (9, False, [32, 8])],
)
def test_printing_is_never_far_behind(monkeypatch, round_seconds, is_shown, sizes):
    added, found = [], []
    monkeypatch.setattr(trainer, "_SHOWN_BATCH_SECONDS", 0.2)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=lambda: len(added) * round_seconds))
    for _, _, n_later in read_in_batches(
        40, lambda index: added.append(index) or dict, lambda _: 99, is_shown
    ):
        if n_later == 0:
            found.append(len(added) - sum(found))
    assert found == sizes


def test_totals_outlast_the_cells_that_held_them(backend, monkeypatch):
    monkeypatch.setattr(evaluation, "_N_CELLS", 4)
    unread, queued, expected = UnreadTotals(backend), [], [[1.0, 2.0], [], [3.0] * 3, [4.0] * 9, [5.0]]
    for values in expected:
        cells, read = unread.reserve(len(values))
        cells[...] = backend.upload(np.array(values))
        queued.append(read)
    assert [read() for read in queued] == expected
