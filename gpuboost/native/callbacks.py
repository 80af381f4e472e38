"""Code that runs between rounds."""

import os
import pickle
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.io.files import write_file
from gpuboost.io.pickles import default_arguments
from gpuboost.training.metrics.directions import is_maximised
from gpuboost.training.params import check_choice, check_number
from gpuboost.training.xgb.evaluation import Patience
from gpuboost.training.xgb.model import BEST, BoostedModel
from gpuboost.training.xgb.params import BoostingParams
from gpuboost.training.xgb.trainer import MOST_UNREAD_ROUNDS, EvalsLog

_OF_A_FIT = ("_patience", "_unprinted", "_function_name", "_best_models")


class TrainingCallback:
    """Override any of these. `epoch` counts this call's rounds from 0; returning True stops training."""

    EvalsLog: TypeAlias = EvalsLog

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        return False


class _BuiltIn(TrainingCallback):
    """A pickle holds the settings, and nothing of a fit."""

    _patience: Patience | None = None
    _unprinted: tuple[int, EvalsLog] | None = None
    _function_name = ""  # that of the fit's custom metric

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _OF_A_FIT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(default_arguments(type(self)) | state)

    def _most_rounds(self, model: Any, epoch: int) -> int:
        """How many rounds can be added from `epoch` on, before it may stop training or read the trees."""
        return MOST_UNREAD_ROUNDS


class LearningRateScheduler(_BuiltIn):
    """Takes each round's learning rate from a sequence, or from a function of the epoch."""

    def __init__(self, learning_rates: Callable[[int], float] | Iterable[float]) -> None:
        self.learning_rates = learning_rates if callable(learning_rates) else list(learning_rates)

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch >= len(rates):
            raise ValueError(f"learning_rates has {len(rates)} values, but training needs more.")
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class EarlyStopping(_BuiltIn):
    """Stops after `rounds` that did not beat the best score by over `min_delta`.

    It watches the last metric on the last eval set, unless others are named. A built-in metric knows its
    direction; a custom one needs `maximize` unless its name tells, as "f1" or "my_loss" does. `save_best`
    drops the rounds after the best. One instance can serve many fits, one after another.

    A round of dart or gblinear changes what earlier ones learned, so those end as they were at the best.
    """

    _best_models: list[BoostedModel] | None = None  # of each Booster, if later rounds would change them

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        self.rounds = check_number("rounds", rounds, "[0, inf)", Integral)
        self.min_delta = check_number("min_delta", min_delta, "[0, inf)")
        self.metric_name, self.data_name = metric_name, data_name
        self.maximize, self.save_best = maximize, save_best

    def before_training(self, model: Any) -> Any:
        if self.save_best and (
            hasattr(model, "cvfolds") or model._trainer.params.get("booster") == "gblinear"
        ):
            raise ValueError("save_best drops trees, so it applies neither to cv nor to booster='gblinear'.")
        first = _boosters(model)[0]
        params = BoostingParams.checked(getattr(first, "_trainer", first).params)
        self._patience = None
        self._best_models = [] if params.drops_trees or params.booster == "gblinear" else None
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if not evals_log:
            raise ValueError("Early stopping needs an eval set and a metric.")
        scores = evals_log[_named("data_name", self.data_name, evals_log)]
        metric = _named("metric_name", self.metric_name, scores)
        if self._patience is None:
            maximize = is_maximised(metric, self._function_name) if self.maximize is None else self.maximize
            self._patience = Patience(self.rounds, maximize, self.min_delta)
        index, score = model.num_boosted_rounds() - 1, scores[metric][-1]
        stops = self._patience.runs_out(index, score[0] if isinstance(score, tuple) else score)
        if self._patience.best_round == index:
            model.set_attr(best_iteration=index, best_score=self._patience.best_score)
            if self._best_models is not None:
                self._best_models = [booster.model for booster in _boosters(model)]
        return stops

    def _most_rounds(self, model: Any, epoch: int) -> int:
        if self._best_models is not None:
            return 1
        if self._patience is None:
            return self.rounds + 1
        return self._patience.rounds_left(model.num_boosted_rounds())

    def after_training(self, model: Any) -> Any:
        best_models, self._best_models = self._best_models or (), None
        for booster, at_best in zip(_boosters(model), best_models, strict=False):
            attributes = booster.attributes() | {key: at_best.attributes[key] for key in BEST}
            booster._become(replace(at_best, attributes=attributes))
        if not self.save_best or self._patience is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class EvaluationMonitor(_BuiltIn):
    """Prints the scores of every `period`-th round, and of the last.

    `rank` has no effect: on a cluster, callbacks run once, on the client.
    """

    def __init__(
        self,
        *,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], None] | None = None,
    ) -> None:
        self.period = check_number("period", period, "[1, inf)", Integral)
        self.rank, self.show_stdv, self.logger = rank, show_stdv, logger

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self._unprinted = (epoch, evals_log) if evals_log else None
        if epoch % self.period == 0:
            self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _print(self) -> None:
        if self._unprinted is None:
            return
        (epoch, log), self._unprinted = self._unprinted, None
        line = f"[{epoch}]" + "".join(
            f"\t{name}-{metric}:{self._format(scores[-1])}"
            for name, metrics in log.items()
            for metric, scores in metrics.items()
        )
        if self.logger is None:
            print(line, flush=True)
        else:
            self.logger(line + "\n")

    def _format(self, score: float | tuple[float, float]) -> str:
        parts = score[: 1 + bool(self.show_stdv)] if isinstance(score, tuple) else [score]
        return "+".join(f"{part:.5f}" for part in parts)


class TrainingCheckPoint(_BuiltIn):
    """Saves the model after rounds `interval`, `2 * interval` and so on, counted from 0, as `name_round`."""

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        self.directory, self.name, self.as_pickle = Path(directory), name, as_pickle
        self.interval = check_number("interval", interval, "[1, inf)", Integral)

    def before_training(self, model: Any) -> Any:
        self.directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self.interval == 0:
            suffix = "pkl" if self.as_pickle else self.default_format
            path = self.directory / f"{self.name}_{model.num_boosted_rounds() - 1}.{suffix}"
            if self.as_pickle:
                write_file(path, pickle.dumps(model))
            else:
                model.save_model(path)
        return False

    def _most_rounds(self, model: Any, epoch: int) -> int:
        return -epoch % self.interval + 1


def are_built_in(callbacks: Iterable[TrainingCallback]) -> bool:
    """A subclass is the user's own code."""
    kinds = (EarlyStopping, EvaluationMonitor, LearningRateScheduler, TrainingCheckPoint)
    return all(type(callback) in kinds for callback in callbacks)


def _boosters(model: Any) -> list[Any]:
    return [fold.bst for fold in model.cvfolds] if hasattr(model, "cvfolds") else [model]


def _named(kind: str, name: str | None, known: Iterable[str]) -> str:
    return list(known)[-1] if name is None else check_choice(kind, name, list(known))
