"""Callbacks, and early stopping in the native interface."""

import pickle

import numpy as np
import pytest
import xgboost
from sklearn.metrics import explained_variance_score

import gpuboost as xgb
from gpuboost import callback
from tests.helpers.support import assert_same_model, make_table

X, Y = make_table(300, 3, n_classes=2)
X = X.astype(np.float32)
PARAMS = {
    "objective": "binary:logistic",
    "eta": 0.8,
    "max_depth": 3,
    "eval_metric": ["auc", "logloss"],
    "nthread": 1,
}


def run(n_rounds=100, package=xgb, **arguments):
    dtrain, dtest, log = package.DMatrix(X[:150], Y[:150]), package.DMatrix(X[150:], Y[150:]), {}
    evals = [(dtrain, "train"), (dtest, "test")]
    arguments = {"verbose_eval": False} | arguments
    return package.train(PARAMS, dtrain, n_rounds, evals=evals, evals_result=log, **arguments), log


@pytest.mark.parametrize(
    ("arguments", "metric", "best"),
    [
        ({}, "logloss", np.argmin),
        ({"metric_name": "auc"}, "auc", np.argmax),
        ({"maximize": True}, "logloss", np.argmax),
    ],
)
def test_early_stopping_knows_the_direction_and_survives_a_pickle(device, arguments, metric, best):
    booster, log = run(callbacks=[callback.EarlyStopping(rounds=2, **arguments)])
    booster, scores = pickle.loads(pickle.dumps(booster)), log["test"][metric]
    assert (booster.best_iteration, booster.best_score) == (best(scores), scores[best(scores)])
    assert booster.num_boosted_rounds() == len(scores) == booster.best_iteration + 3


def test_it_stops_where_xgboost_stops():
    def stop(package):
        stopping = package.callback.EarlyStopping(rounds=2, data_name="train", min_delta=0.03, save_best=True)
        booster, log = run(package=package, callbacks=[stopping])
        return (
            booster.best_iteration,
            booster.num_boosted_rounds(),
            len(log["test"]["auc"]),
            booster.best_score,
        )

    assert stop(xgb) == pytest.approx(stop(xgboost), 1e-4)


def test_one_instance_serves_many_fits_and_counts_resumed_rounds():
    stopping = callback.EarlyStopping(rounds=3)
    first, again = (run(callbacks=[stopping])[0] for _ in range(2))
    assert first.best_iteration == again.best_iteration > 1
    assert run(callbacks=[stopping], xgb_model=run(1)[0])[0].best_iteration == first.best_iteration
    assert run(1, xgb_model=first)[0].attr("best_iteration") is None


@pytest.mark.parametrize(
    ("name", "maximize", "best"),
    [("mine", False, 0), ("mine", True, 4), ("accuracy", False, 0)]
    + [(name, None, 4) for name in "auc_of_mine acc macroF1 f1-score R2 recall@5 matthews_corrcoef".split()]
    + [(name, None, 0) for name in "prediction_error myerror PyRMSLE f1_loss mape brier_score".split()],
)
def test_the_direction_of_a_custom_metric(name, maximize, best):
    rising = iter(range(100))
    booster, _ = run(
        5, custom_metric=lambda *_: (name, next(rising)), early_stopping_rounds=9, maximize=maximize
    )
    assert booster.best_iteration == best


@pytest.mark.parametrize("name", ["mine", "my_score", "1-auc", "neg_recall", "mapping"])
def test_a_metric_of_unknown_direction_is_refused_unless_its_function_tells(name):
    with pytest.raises(ValueError, match=f"'{name}'.*maximize"):
        run(5, custom_metric=lambda *_: (name, 1.0), early_stopping_rounds=2)

    def my_loss(*_):
        return "mine", -next(rising)

    rising = iter(range(100))
    assert run(5, custom_metric=my_loss, early_stopping_rounds=2)[0].best_iteration == 4


def test_an_estimators_callback_maximises_a_score():
    model = xgb.XGBRegressor(
        n_estimators=4, eval_metric=explained_variance_score, callbacks=[callback.EarlyStopping(2)]
    )
    assert model.fit(X, Y, eval_set=[(X, Y)], verbose=False).best_iteration == 3


def test_a_schedule_of_learning_rates(device):
    rates = [0.5, 0.5, 0.5, 0.1, 1.0]
    _, expected = run(5, xgboost, callbacks=[xgboost.callback.LearningRateScheduler(rates)])
    for schedule in (np.array(rates), rates.__getitem__):
        _, log = run(5, callbacks=[callback.LearningRateScheduler(schedule)])
        np.testing.assert_allclose(log["train"]["logloss"], expected["train"]["logloss"], rtol=1e-5)
    with pytest.raises(ValueError, match="learning_rates has 1 values"):
        run(2, callbacks=[callback.LearningRateScheduler([0.1])])


def test_a_callback_sees_the_model_so_far_and_can_stop_it(device):
    seen = []

    class Peek(callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            seen.append((model.inplace_predict(X), len(evals_log["test"]["auc"])))
            return epoch == 2

    booster, _ = run(callbacks=[Peek()])
    assert_same_model(booster.model.ensemble, run(3)[0].model.ensemble)
    for predictions, n_rounds in seen:
        np.testing.assert_array_equal(predictions, booster.inplace_predict(X, iteration_range=(0, n_rounds)))


def test_training_resumes_from_a_checkpoint(tmp_path):
    whole, _ = run(6, callbacks=[callback.TrainingCheckPoint(tmp_path / "new", interval=2, as_pickle=True)])
    paths = sorted((tmp_path / "new").iterdir())
    assert [path.stem for path in paths] == ["model_2", "model_4"]
    saved = pickle.loads(paths[0].read_bytes())
    assert_same_model(run(3, xgb_model=saved)[0].model.ensemble, whole.model.ensemble)


def test_the_functions_of_old_versions(capsys):
    log = {}
    callbacks = [callback.print_evaluation(50), callback.record_evaluation(log), callback.early_stop(2)]
    booster, expected = run(callbacks=[*callbacks, callback.reset_learning_rate([0.8] * 100)])
    assert log == expected == run(early_stopping_rounds=2)[1]
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["[0]", f"[{booster.num_boosted_rounds() - 1}]"]
