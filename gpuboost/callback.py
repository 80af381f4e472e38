"""Callbacks for `train`, `cv` and the XGB estimators."""

from collections.abc import Iterable
from typing import Any

from gpuboost.native.callbacks import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)

__all__ = [
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
    "early_stop",
    "print_evaluation",
    "record_evaluation",
    "reset_learning_rate",
]

# The rest is how XGBoost spelt them before version 1.3.


def early_stop(stopping_rounds: int, maximize: bool | None = None) -> TrainingCallback:
    return EarlyStopping(stopping_rounds, maximize=maximize)


def print_evaluation(period: int = 1, show_stdv: bool = True) -> TrainingCallback:
    return EvaluationMonitor(period=period, show_stdv=show_stdv)


def reset_learning_rate(learning_rates: Iterable[float]) -> TrainingCallback:
    return LearningRateScheduler(list(learning_rates))


def record_evaluation(eval_result: EvalsLog) -> TrainingCallback:
    class Recorder(TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
            eval_result.update(evals_log)
            return False

    return Recorder()
