"""Tuning with Optuna. A callback reports each round's score, so that a poor trial is pruned early.

Every trial trains on the same DMatrix, so the table is binned only once.
"""

from typing import Any

import optuna
from sklearn.datasets import load_diabetes
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split

import gpuboost as xgb

X_rest, X_test, y_rest, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=1)
X_train, X_valid, y_train, y_valid = train_test_split(X_rest, y_rest, random_state=1)
dtrain, dvalid = xgb.DMatrix(X_train, y_train), xgb.DMatrix(X_valid, y_valid)


class Pruning(xgb.callback.TrainingCallback):
    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def after_iteration(self, model: Any, epoch: int, evals_log: xgb.callback.EvalsLog) -> bool:
        self.trial.report(evals_log["valid"]["rmse"][-1], epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned
        return False


def objective(trial: optuna.Trial) -> float:
    params = {
        "eta": trial.suggest_float("eta", 0.03, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 6),
        "min_child_weight": trial.suggest_float("min_child_weight", 1, 30, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1.0),
        "lambda": trial.suggest_float("lambda", 0.1, 30, log=True),
    }
    callbacks = [Pruning(trial), xgb.callback.EarlyStopping(20)]
    booster = xgb.train(params, dtrain, 300, [(dvalid, "valid")], callbacks=callbacks, verbose_eval=False)
    trial.set_user_attr("n_rounds", booster.best_iteration + 1)
    return booster.best_score


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(
    direction="minimize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_warmup_steps=15, interval_steps=5),
)
study.optimize(objective, n_trials=25)
n_pruned = len(study.get_trials(states=[optuna.trial.TrialState.PRUNED]))
print(f"{n_pruned} of {len(study.trials)} trials were pruned. The best: {study.best_params}")

best = xgb.train(study.best_params, xgb.DMatrix(X_rest, y_rest), study.best_trial.user_attrs["n_rounds"])
print(f"Test RMSE: {root_mean_squared_error(y_test, best.inplace_predict(X_test)):.2f}")
