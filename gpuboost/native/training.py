"""The loop over rounds."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from gpuboost.model import LEAF, Ensemble
from gpuboost.native.booster import Booster
from gpuboost.native.callbacks import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    TrainingCallback,
    allow_batches,
)
from gpuboost.native.matrix import DMatrix
from gpuboost.native.rounds import AddRound, Functions, RemoteMatrix, local_rounds
from gpuboost.native.state import CustomMetric, CustomObjective, Scores
from gpuboost.training.config import warn
from gpuboost.training.params import check_number
from gpuboost.training.progress import progress_bar, write_above_bar
from gpuboost.training.xgb.evaluation import read_in_batches
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.parameters import Params, canonical

_DEFAULT_ROUNDS = 10


class _AtEarlierRound(NamedTuple):
    """What the built-in callbacks need of a model, as it was some rounds ago."""

    model: Any
    n_later: int

    def num_boosted_rounds(self) -> int:
        return self.model.num_boosted_rounds() - self.n_later

    def set_attr(self, **attributes: Any) -> None:
        self.model.set_attr(**attributes)


class Schedule(NamedTuple):
    """How long to train, and what to call between rounds."""

    n_rounds: int
    callbacks: list[TrainingCallback]
    shows_bar: bool = False

    @property
    def has_own_callbacks(self) -> bool:
        return any(type(callback) not in (EarlyStopping, EvaluationMonitor) for callback in self.callbacks)

    def run(self, model: Any, add_round: AddRound, log: EvalsLog, in_batches: bool) -> Any:
        """Returns the model that the callbacks leave. If they allow it, scores are read `in_batches`."""
        model, in_batches = (
            self._pass_on(model, "before_training"),
            in_batches and allow_batches(self.callbacks),
        )

        def add(epoch: int) -> Callable[[], Scores] | None:
            stops = any(callback.before_iteration(model, epoch, log) for callback in self.callbacks)
            return None if stops else add_round(model, in_batches)

        def most_rounds(epoch: int) -> int:
            limits = (cast(Any, callback)._most_rounds(model, epoch) for callback in self.callbacks)
            return min(limits, default=self.n_rounds) if in_batches else 1

        prints = any(isinstance(callback, EvaluationMonitor) for callback in self.callbacks)
        rounds = read_in_batches(self.n_rounds, add, most_rounds, is_shown=prints or self.shows_bar)
        with progress_bar(self.n_rounds, "round", self.shows_bar) as advance:
            for epoch, scores, n_later in rounds:
                latest = {}
                for name, metric, score in scores:
                    log.setdefault(name, {}).setdefault(metric, []).append(score)
                    latest = {metric: score[0] if isinstance(score, tuple) else score}
                advance(1, **latest)
                # Every callback sees the last round, whichever of them ends training.
                seen = _AtEarlierRound(model, n_later) if n_later else model
                stops = [callback.after_iteration(seen, epoch, log) for callback in self.callbacks]
                if any(stops):
                    break
        return self._pass_on(model, "after_training")

    def _pass_on(self, model: Any, method: str) -> Any:
        for callback in self.callbacks:
            returned = getattr(callback, method)(model)
            if not isinstance(returned, type(model)):
                raise TypeError(f"{type(callback).__name__}.{method} must return the model.")
            model = returned
        return model


def train(
    params: Params,
    dtrain: DMatrix | RemoteMatrix,
    num_boost_round: int | None = None,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    feval: CustomMetric | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    verbose: bool = False,
) -> Booster:
    """Train a Booster for `num_boost_round` rounds, by default 10.

    Parameters
    ----------
    evals : list of (DMatrix, name)
        Scored after each round. `verbose_eval` prints every so many rounds, and `evals_result` is filled.
    obj : function (raw scores, dtrain) -> (gradient, hessian)
        Takes the place of the objective's derivatives.
    custom_metric : function (predictions, DMatrix) -> (name, score)
        It gets raw scores if there is an `obj`. `feval`, its older name, always gets raw scores.
    early_stopping_rounds : int
        Stop when the last metric on the last of `evals` has not improved for so many rounds. `maximize`
        overrides its direction. The Booster keeps all rounds, and `best_iteration` tells the best.
    xgb_model : Booster, estimator or model file
        A model to continue, gpuboost's or XGBoost's, which is left as it is.
    verbose : bool
        Show a progress bar, with the last metric on the last of `evals`.
    """
    settings, evals = canonical(params), _read_evals(evals)
    schedule = make_schedule(
        settings, num_boost_round, early_stopping_rounds, maximize, verbose_eval, callbacks, shows_bar=verbose
    )
    if not evals and any(isinstance(callback, EarlyStopping) for callback in schedule.callbacks):
        raise ValueError("Early stopping needs an eval set: pass evals=[(dvalid, 'valid')].")
    functions = Functions(obj, *choose_custom_metric(custom_metric, feval, obj))
    booster = Booster(settings, model_file=xgb_model)
    booster._state.forget_best()  # or an estimator would go on predicting without the new rounds
    if (classes := getattr(dtrain, "classes", None)) is not None:  # so that checkpoints have them too
        booster._state.classes = classes
    log: EvalsLog = {}
    if isinstance(dtrain, RemoteMatrix):
        rounds = dtrain.rounds(booster, evals, functions)
    else:
        rounds = local_rounds(booster, dtrain, evals, functions)
    with rounds as add_round:
        device_name = booster._state.device_name
        in_batches = bool(evals) and functions.allow_batches(booster._state)
        booster = schedule.run(booster, add_round, log, in_batches).reset()
    booster._state.device_name = device_name
    if evals_result is not None:
        evals_result.update(log)
    warn_if_too_light(booster.model)
    return booster


def make_schedule(
    settings: dict[str, Any],
    n_rounds: int | None,
    early_stopping_rounds: int | None,
    maximize: bool | None,
    verbose: bool | int | None,
    callbacks: Iterable[TrainingCallback] | None,
    show_stdv: bool = False,
    shows_bar: bool = False,
) -> Schedule:
    """From the arguments of `train` or `cv`. Those that `settings` hold instead are removed from there."""
    n_rounds = _argument_or_setting("num_boost_round", n_rounds, settings, "n_estimators")
    patience = _argument_or_setting(
        "early_stopping_rounds", early_stopping_rounds, settings, "early_stopping_rounds"
    )
    chosen = list(callbacks or ())
    for callback in chosen:
        if not isinstance(callback, TrainingCallback):
            raise TypeError(f"A callback must be a gpuboost.callback.TrainingCallback, got {callback!r}.")
    period = int(verbose) if isinstance(verbose, bool | np.bool_) else verbose or 0
    if check_number("verbose", period, "[0, inf)", Integral):
        logger = write_above_bar if shows_bar else None
        chosen.append(EvaluationMonitor(period=period, show_stdv=show_stdv, logger=logger))
    if patience:
        chosen.append(EarlyStopping(patience, maximize=maximize))
    return Schedule(_DEFAULT_ROUNDS if n_rounds is None else n_rounds, chosen, shows_bar)


def choose_custom_metric(
    custom_metric: CustomMetric | None, feval: CustomMetric | None, obj: CustomObjective | None
) -> tuple[CustomMetric | None, bool]:
    """The metric, and whether it takes raw scores."""
    if custom_metric is not None and feval is not None:
        raise ValueError("feval is the older name of custom_metric. Give only one.")
    for name, function in {"custom_metric": custom_metric, "feval": feval, "obj": obj}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}. Names belong in the parameters.")
    return custom_metric or feval, obj is not None or feval is not None


def _argument_or_setting(name: str, argument: int | None, settings: dict[str, Any], key: str) -> int | None:
    setting = settings.pop(key, None)
    if argument is None:
        return setting
    if setting not in (None, argument):
        warn(settings, f"{name}={argument} overrides the {setting} that the parameters give.")
    return check_number(name, argument, "[0, 2147483647]", Integral)


def _read_evals(evals: Iterable[tuple[DMatrix, str]] | None) -> list[tuple[DMatrix, str]]:
    pairs = list(evals or ())
    if not all(
        isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str) for pair in pairs
    ):
        raise ValueError("evals must be a list of (DMatrix, name) pairs, such as [(dvalid, 'valid')].")
    if len({name for _, name in pairs}) < len(pairs):
        raise ValueError(f"The names in evals must differ, got {[name for _, name in pairs]}.")
    return pairs


def warn_if_too_light(model: BoostedModel) -> None:
    trees, least = model.learned, model.params.get("min_child_weight", 1)
    if (
        isinstance(trees, Ensemble)
        and trees.n_trees
        and (trees.left == LEAF).all()
        and trees.cover.max() < 2 * least
    ):
        warn(
            model.params,
            f"No tree could split: the hessians of all rows add up to {trees.cover.max():.3g}, and each "
            f"child needs min_child_weight={least:g}. Lower it, or scale up sample_weight.",
        )
