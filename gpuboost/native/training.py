"""`train`, and the reading of the arguments that it shares with `cv` and `fit`."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.native.booster import Booster
from gpuboost.native.callbacks import EarlyStopping, EvaluationMonitor, TrainingCallback, are_built_in
from gpuboost.native.matrix import DMatrix
from gpuboost.training.config import warn
from gpuboost.training.params import check_number, check_tree_count
from gpuboost.training.progress import write_above_bar
from gpuboost.training.xgb.custom import CustomMetric, CustomObjective, function_name
from gpuboost.training.xgb.param_names import Params, canonical
from gpuboost.training.xgb.params import TreeParams
from gpuboost.training.xgb.trainer import EvalsLog, Trainer, TrainOptions

_DEFAULT_ROUNDS = 10


def train(
    params: Params,
    dtrain: DMatrix | Any,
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
        gives its direction. The Booster keeps all rounds, and `best_iteration` tells the best.
        Under dart and gblinear, it is the model as it was at that round.
    xgb_model : Booster, estimator or model file
        A model to continue, gpuboost's or XGBoost's, which is left as it is.
    verbose : bool
        Show a progress bar, with the last metric on the last of `evals`.
    """
    settings, evals = canonical(params), _read_evals(evals)
    options = read_options(
        settings, num_boost_round, early_stopping_rounds, maximize, verbose_eval, callbacks, shows_bar=verbose
    )
    if not evals and any(isinstance(callback, EarlyStopping) for callback in options.callbacks):
        raise ValueError("Early stopping needs an eval set: pass evals=[(dvalid, 'valid')].")
    options = with_functions(options, obj, custom_metric, feval)
    trainer_type = getattr(dtrain, "_trainer_type", Trainer)  # a DaskDMatrix brings its own
    booster, log = trainer_type.train(Booster(settings, model_file=xgb_model), dtrain, evals, options)
    if evals_result is not None:
        evals_result.update(log)
    return booster


def read_options(
    settings: dict[str, Any],
    n_rounds: int | None = None,
    early_stopping_rounds: int | None = None,
    maximize: bool | None = None,
    verbose: bool | int | None = None,
    callbacks: Iterable[TrainingCallback] | None = None,
    show_stdv: bool = False,
    shows_bar: bool = False,
) -> TrainOptions:
    """How long to train, and what to call between rounds. Such entries are removed from `settings`."""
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
    if n_rounds and are_built_in(chosen) and not any(isinstance(each, EarlyStopping) for each in chosen):
        per_round = TreeParams.checked({"num_parallel_tree": settings.get("num_parallel_tree")})
        check_tree_count("n_estimators or num_boost_round", n_rounds * per_round.num_parallel_tree)
    return TrainOptions(
        _DEFAULT_ROUNDS if n_rounds is None else n_rounds,
        chosen,
        runs_user_code=not are_built_in(chosen),
        prints=any(isinstance(callback, EvaluationMonitor) for callback in chosen),
        shows_bar=shows_bar,
    )


def with_functions(
    options: TrainOptions, obj: CustomObjective | None, custom_metric: CustomMetric | None, feval: Any = None
) -> TrainOptions:
    """With the user's own objective and metric."""
    if custom_metric is not None and feval is not None:
        raise ValueError("feval is the older name of custom_metric. Give only one.")
    for name, function in {"custom_metric": custom_metric, "feval": feval, "obj": obj}.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, got {function!r}. Names belong in the parameters.")
    for callback in options.callbacks:
        if isinstance(callback, EarlyStopping):
            callback._function_name = function_name(custom_metric or feval)
    return options._replace(
        objective=obj,
        metric=custom_metric or feval,
        metric_takes_margins=bool(obj or feval),
        runs_user_code=options.runs_user_code or bool(obj or custom_metric or feval),
    )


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
