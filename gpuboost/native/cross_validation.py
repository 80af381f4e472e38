"""Cross-validation on one binned table."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.native.booster import Booster
from gpuboost.native.callbacks import EarlyStopping, EvaluationMonitor, TrainingCallback
from gpuboost.native.folds import Fold, make_folds
from gpuboost.native.matrix import DMatrix, subset
from gpuboost.native.training import read_options, with_functions
from gpuboost.training.xgb.custom import CustomMetric, CustomObjective
from gpuboost.training.xgb.param_names import Params, canonical
from gpuboost.training.xgb.setup import dataset_of
from gpuboost.training.xgb.trainer import Scores

Preprocessor = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, dict[str, Any]]]


class CrossValidation(NamedTuple):
    """What `cv` returns with `return_folds`. After early stopping, all of it ends at the best round."""

    scores: Any  # what `cv` returns otherwise
    predictions: np.ndarray  # each row's, by the models that held it out; NaN if none did
    boosters: list[Booster]
    folds: list[Fold]  # each model's training rows and test rows


class CVPack(NamedTuple):
    bst: Booster
    dtrain: DMatrix
    dtest: DMatrix

    @property
    def watchlist(self) -> list[tuple[DMatrix, str]]:
        return [(self.dtrain, "train"), (self.dtest, "test")]


class FoldModels:
    """The `model` that callbacks get in `cv`."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def __getattr__(self, name: str) -> Any:
        if name not in ("attr", "num_boosted_rounds", "best_iteration", "best_score"):
            raise AttributeError(f"In cv, a callback's model has no {name}. Use model.cvfolds[i].bst.")
        return getattr(self.cvfolds[0].bst, name)

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def set_param(self, params: Params | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)


def cv(
    params: Params,
    dtrain: DMatrix,
    num_boost_round: int | None = None,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Iterable[str] = (),
    obj: CustomObjective | None = None,
    feval: CustomMetric | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocessor | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    *,
    groups: Any = None,
    return_folds: bool = False,
    verbose: bool = False,
) -> Any:
    """Each round's mean and standard deviation over the folds, in columns such as "test-rmse-mean".

    The other arguments are as for `train`. After early stopping, the last row is the best round.

    Parameters
    ----------
    nfold, stratified, shuffle, seed
        How to make folds. The groups of a ranking matrix stay whole.
    folds : a scikit-learn splitter, or a list of (training rows, test rows)
    groups : a value for each row
        Rows with the same value stay in one fold. A splitter gets it too.
    metrics : takes the place of `eval_metric`
    fpreproc : function (dtrain, dtest, params) -> (dtrain, dtest, params), for each fold
    as_pandas : return a data frame if pandas is installed, rather than a dict of lists
    return_folds : return a `CrossValidation`, with out-of-fold predictions and the models
    """
    settings = canonical(params)
    overrides = canonical({"eval_metric": ([metrics] if isinstance(metrics, str) else list(metrics)) or None})
    options = read_options(
        settings,
        num_boost_round,
        early_stopping_rounds,
        maximize,
        verbose_eval,
        callbacks,
        show_stdv,
        verbose,
    )
    options = with_functions(options, obj, custom_metric, feval)
    dataset = dataset_of(dtrain, "dtrain").with_missing(settings.get("missing"))
    splits = make_folds(dataset, folds, nfold, stratified, groups, seed if shuffle else None)

    packs = []
    for split in splits:
        training, test = (DMatrix.of(subset(dataset, indices), dtrain._max_bin) for indices in split)
        of_fold = settings
        if fpreproc is not None:
            training, test, of_fold = fpreproc(training, test, dict(settings))
        packs.append(CVPack(Booster(canonical(of_fold) | overrides), training, test))

    def step(model: FoldModels, is_late: bool) -> Callable[[], Scores]:
        unread = [
            pack.bst._trainer.step(pack.dtrain, pack.watchlist, options, is_late) for pack in model.cvfolds
        ]
        return lambda: summarised([read() for read in unread])

    def summarised(results: list[Scores]) -> Scores:
        columns[:] = [(name, key) for name, key, _ in results[0]]
        scores = np.array([[score for _, _, score in of_fold] for of_fold in results])
        summaries = zip(scores.mean(axis=0).tolist(), scores.std(axis=0).tolist(), strict=True)
        return [(*column, summary) for column, summary in zip(columns, summaries, strict=True)]

    columns: list[tuple[str, str]] = []  # each eval set and metric, in the order that they are scored
    with ExitStack() as stack:
        device = None  # one pool of threads serves all folds
        for pack in packs:
            device = stack.enter_context(pack.bst._trainer.hold(pack.dtrain, pack.watchlist, options, device))
        _, log = packs[0].bst._trainer.run(FoldModels(packs), options, step)
        # The trees are read only if someone may have kept a booster.
        if return_folds or {*map(type, options.callbacks)} - {EarlyStopping, EvaluationMonitor}:
            for pack in packs:
                pack.bst.reset()

    best = packs[0].bst.attr("best_iteration")
    n_rounds = None if best is None else int(best) + 1
    scores = _tabulated({f"{name}-{key}": log[name][key][:n_rounds] for name, key in columns}, as_pandas)
    if not return_folds:
        return scores
    boosters = [_until(pack.bst, n_rounds) for pack in packs]
    predictions = [to_host(bst.predict(pack.dtest)) for bst, pack in zip(boosters, packs, strict=True)]
    return CrossValidation(scores, _out_of_fold(predictions, splits, len(dataset)), boosters, splits)


def _tabulated(summaries: dict[str, list[tuple[float, float]]], as_pandas: bool) -> Any:
    columns = {
        f"{name}-{statistic}": [pair[place] for pair in pairs]
        for name, pairs in summaries.items()
        for place, statistic in enumerate(["mean", "std"])
    }
    if as_pandas:
        with suppress(ImportError):
            import pandas as pd

            return pd.DataFrame(columns)
    return columns


def _until(booster: Booster, n_rounds: int | None) -> Booster:
    """Early stopping has taken a linear model back already."""
    if n_rounds is None or booster.model.params.get("booster") == "gblinear":
        return booster
    shorter = booster[:n_rounds]
    shorter.set_attr(**booster.attributes())
    return shorter


def _out_of_fold(predictions: list[np.ndarray], splits: list[Fold], n_rows: int) -> np.ndarray:
    totals, counts = np.zeros((n_rows, *predictions[0].shape[1:])), np.zeros(n_rows)
    for of_fold, (_, held) in zip(predictions, splits, strict=True):
        if len(of_fold) != len(held):
            raise ValueError("Out-of-fold predictions need an fpreproc that keeps the test rows.")
        np.add.at(totals, held, of_fold)
        np.add.at(counts, held, 1)
    return (totals.T / np.where(counts > 0, counts, np.nan)).T
