"""The one road from rows to a boosted model.

A Trainer owns the rounds, their scores, the callbacks and stopping. A booster (GBTree, Dart or GBLinear)
does one round.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeAlias

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives import Gradients
from gpuboost.training.progress import progress_bar
from gpuboost.training.xgb.binned import count_unbinned
from gpuboost.training.xgb.custom import (
    CustomMetric,
    CustomObjective,
    by_row,
    fill_stats,
    for_user,
    read_scores,
)
from gpuboost.training.xgb.dart import Dart
from gpuboost.training.xgb.evaluation import EvalSet, choose_metrics
from gpuboost.training.xgb.gblinear import GBLinear
from gpuboost.training.xgb.gbtree import GBTree
from gpuboost.training.xgb.model import BEST, BoostedModel
from gpuboost.training.xgb.param_names import warn_of_unused
from gpuboost.training.xgb.params import BoostingParams, TreeParams
from gpuboost.training.xgb.scores import first_scores, raw_scores
from gpuboost.training.xgb.setup import Matrix, Setup, SharedBackend, dataset_of, hardware_of, require_room

Evals = Sequence[tuple[Any, str]]  # matrices, with their names
Scores = list[tuple[str, str, Any]]  # with the names of the eval set and of the metric
# Scores by eval set and metric, one for each round. In `cv`, a score is (mean, standard deviation).
EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]
BackendFor = Callable[[BoostedModel, Array, range], Backend]  # to predict from a table with some rounds

MOST_UNREAD_ROUNDS = 32
_SHOWN_BATCH_SECONDS = 0.2  # how long someone who watches the scores goes without new ones
_MOST_WATCHED = 8  # a loop that makes a new matrix for each score must not fill the memory with them


class TrainOptions(NamedTuple):
    """What a call of `fit`, `train` or `cv` asks for, beside the model's parameters."""

    n_rounds: int
    callbacks: Sequence[Any] = ()  # TrainingCallbacks; early stopping is one
    objective: CustomObjective | None = None
    metric: CustomMetric | None = None
    metric_takes_margins: bool = False
    runs_user_code: bool = False  # which must see the model after each round
    prints: bool = False
    shows_bar: bool = False


class Trainer:
    """A model in the making: its parameters, its attributes, and its rounds so far.

    From one round to the next it keeps a booster, and an EvalSet for each watched matrix. Those are made
    anew if a parameter or a matrix changes. Trees stay on the device until someone asks for `model`.
    """

    n_rounds: int
    _watched: dict[Matrix, str]
    _device: Any  # a SharedBackend, or None before the first round and after `release`
    _booster: GBTree | GBLinear | None
    _gradients: Gradients | None  # the objective's
    _eval_sets: dict[Dataset, EvalSet]  # by the dataset that a matrix held when the booster was made

    def __init__(self, model: BoostedModel | None = None) -> None:
        self.params: dict[str, Any] = {} if model is None else dict(model.params)
        self.attributes: dict[str, str] = {} if model is None else dict(model.attributes)
        self.classes = None if model is None else model.classes
        self.given: set[str] = set()  # the parameters that the user set, rather than a model brought
        self.device_name = "cpu"  # where `train` ran
        self._model, self._is_stale = model, False
        self._abandon()

    @classmethod
    def train(cls, model: Any, dtrain: Any, evals: Evals, options: TrainOptions) -> tuple[Any, EvalsLog]:
        """Train `model`, a Booster, which is what the callbacks see. Returns the one that they leave."""

        def take_over(model: Any) -> Trainer:
            model._trainer = cls.copy_of(model._trainer)
            held.close()
            held.enter_context(model._trainer.hold(dtrain, evals, options))
            return model._trainer

        def step(model: Any, is_late: bool) -> Callable[[], Scores]:
            # A model that a callback has loaded or renamed can train on local rows as it is.
            if not isinstance(model._trainer, cls):
                take_over(model)
            return model._trainer.step(dtrain, evals, options, is_late)

        model._trainer.set_attr(**dict.fromkeys(BEST))  # or an estimator would predict without the new rounds
        with ExitStack() as held:
            trainer = take_over(model)
            model, log = trainer.run(model, options, step)
            model._trainer = Trainer.copy_of(model._trainer)
        model._trainer.device_name = trainer.device_name
        model.model.warn_if_too_light()
        return model, log

    @contextmanager
    def hold(
        self, dtrain: Any, evals: Evals, options: TrainOptions, device: SharedBackend | None = None
    ) -> Iterator[SharedBackend | None]:
        """Bin the rows, and hold them on the device. Rounds that are unread when the block ends are lost.

        Trainers that take turns can share the `device` that the first one yields.
        """
        for matrix, name in evals:
            self.watch(matrix, name)
        setup, watched = self._set_up(dtrain, options.objective is not None, device)
        with self._device as backend:
            try:
                self._begin(setup, watched, scored=[matrix._dataset for matrix, _ in evals])
                self.device_name = backend.name
                yield self._device
            finally:
                self._abandon()
                if dtrain._is_temporary:
                    setup.whole.cache.clear()
                    setup.dataset.cache.clear()

    def run(
        self, model: Any, options: TrainOptions, step: Callable[[Any, bool], Callable[[], Scores]]
    ) -> tuple[Any, EvalsLog]:
        """The loop over rounds, inside `hold`. `step` does for `model` what the method of that name does.

        Reading a GPU's scores makes the host wait, so where it can, it reads those of many rounds at once.
        """
        callbacks, log = options.callbacks, EvalsLog()
        would_wait = self._device is not None and self._device.backend.is_asynchronous
        in_batches = would_wait and bool(self._watched) and not options.runs_user_code
        model = _pass_on(model, callbacks, "before_training")

        def add_round(epoch: int) -> Callable[[], Scores] | None:
            stops = any(callback.before_iteration(model, epoch, log) for callback in callbacks)
            return None if stops else step(model, in_batches)

        def most_rounds(epoch: int) -> int:
            if not in_batches:
                return 1
            return min((each._most_rounds(model, epoch) for each in callbacks), default=options.n_rounds)

        is_shown = options.prints or options.shows_bar
        rounds = read_in_batches(options.n_rounds, add_round, most_rounds, is_shown)
        with progress_bar(options.n_rounds, "round", options.shows_bar) as advance:
            for epoch, scores, n_later in rounds:
                latest = {}
                for name, metric, score in scores:
                    log.setdefault(name, {}).setdefault(metric, []).append(score)
                    latest = {metric: score[0] if isinstance(score, tuple) else score}
                advance(1, **latest)
                # Every callback sees the last round, whichever of them ends training.
                seen = _AtEarlierRound(model, n_later) if n_later else model
                stops = [callback.after_iteration(seen, epoch, log) for callback in callbacks]
                if any(stops):
                    break
        return _pass_on(model, callbacks, "after_training"), log

    def step(self, dtrain: Any, evals: Evals, options: TrainOptions, is_late: bool) -> Callable[[], Scores]:
        """Add a round. Returns a function that gives its scores; if `is_late`, only that one waits."""
        self.update(dtrain, options.objective)
        if not is_late:
            return self.evaluate(evals, options.metric, options.metric_takes_margins).copy
        sets = [(name, self._eval_sets[matrix._dataset]) for matrix, name in evals]
        queued = [(name, each.scorer.queue(each.scores, self._device.unread)) for name, each in sets]
        return lambda: [(name, *pair) for name, read in queued for pair in read().items()]

    def update(self, dtrain: Matrix, custom: CustomObjective | None) -> None:
        """Add a round. `custom` takes the place of the objective's gradients."""
        if not self._is_ready(dataset_of(dtrain, "dtrain"), custom is not None):
            self._begin(*self._set_up(dtrain, custom is not None))
        assert self._booster is not None
        with self._device as backend:
            gradients = self._gradients_of(backend, dtrain, custom)
            self._booster.boost(self.n_rounds, gradients, self._learning_rate)
        self.n_rounds, self._is_stale = self.n_rounds + 1, True

    def evaluate(
        self,
        evals: Evals,
        custom: CustomMetric | None,
        output_margin: bool,
        backend_for: BackendFor | None = None,
    ) -> Scores:
        """As in XGBoost, custom metrics come last. With no device in use, it needs `backend_for`."""
        results, of_custom = [], []
        for matrix, name in evals:
            if (rows := self._eval_sets.get(dataset_of(matrix, name))) is None:
                scores, predictions = self._evaluate_anew(matrix, name, custom, output_margin, backend_for)
            else:
                with self._device:
                    scores = rows.scorer.queue(rows.scores, self._device.unread)()
                    predictions = custom and rows.predictions(output_margin)
            if custom is not None:
                own = read_scores(custom(predictions, matrix), scores)
                of_custom += [(name, *pair) for pair in own.items()]
            results += [(name, *pair) for pair in scores.items()]
        return results + of_custom

    def kept_predictions(self, dataset: Dataset, output_margin: bool) -> Array | None:
        """From the scores that training keeps, if it keeps them for these rows."""
        if dataset not in self._eval_sets:
            return None
        with self._device:
            return self._eval_sets[dataset].predictions(output_margin)

    def watch(self, matrix: Matrix, name: str) -> None:
        """Keep the matrix's scores up to date, from the next round on."""
        dataset_of(matrix, name)
        self._watched.setdefault(matrix, name)

    @property
    def model(self) -> BoostedModel:
        if (model := self.settled()) is not None:
            return model
        if not self._watched:
            raise ValueError("This Booster is not trained yet. Use train, or call update.")
        # A loop that computes its own gradients asks for predictions before the first round.
        start = Setup(self.params, None, next(iter(self._watched)), is_custom=True).start
        warn_of_unused(start.params)
        return replace(start, attributes=dict(self.attributes))

    def settled(self) -> BoostedModel | None:
        """The model with all its rounds read from the device, or None if training has never begun."""
        if self._is_stale and self._model is not None:
            if self._booster is not None:
                with self._device:
                    self._model = self._booster.model()
            self._model = replace(
                self._model, params=dict(self.params), attributes=dict(self.attributes), classes=self.classes
            )
        self._is_stale = False
        return self._model

    @classmethod
    def copy_of(cls, other: "Trainer") -> Self:
        """It refers to no matrix and no device."""
        trainer = cls(other.settled())
        trainer.params, trainer.attributes = dict(other.params), dict(other.attributes)
        trainer.given, trainer.classes = set(other.given), other.classes
        return trainer

    def release(self) -> None:
        """Keep the model, and let go of the matrices and the device."""
        self.settled()
        self._abandon()

    def num_boosted_rounds(self) -> int:
        return self.n_rounds

    def set_params(self, changes: Mapping[str, Any]) -> None:
        changed = {name for name, value in changes.items() if self.params.get(name) != value}
        params = {**self.params, **changes}
        if changed == {"learning_rate"} and self._booster is not None:
            self._learning_rate = TreeParams.checked(changes).learning_rate
        elif changed:
            BoostingParams.checked(params)
            if (model := self.settled()) is not None:
                model.check_continuable(params)
            self._drop_booster()
        if changed:
            self.params, self._is_stale = params, True
        self.given.update(changes)

    def set_attr(self, **changes: Any) -> None:
        merged = {**self.attributes, **changes}
        self.attributes = {key: str(value) for key, value in merged.items() if value is not None}
        self._is_stale = True

    def _is_ready(self, training: Dataset, is_custom: bool) -> bool:
        return (
            self._booster is not None
            and self._booster.setup.given is training
            and self._booster.setup.is_custom == is_custom
            and all(matrix._dataset in self._eval_sets for matrix in self._watched)
        )

    def _set_up(
        self, dtrain: Matrix, is_custom: bool, device: SharedBackend | None = None
    ) -> tuple[Setup, dict[Dataset, tuple[str, Dataset]]]:
        """Check all on the host, and choose the device. Each watched dataset gets the model's columns."""
        earlier = self.settled()
        self._drop_booster()  # so that its memory is free for the next
        setup, watched = Setup(self.params, earlier, dtrain, is_custom), {}
        for matrix, name in self._watched.items():
            given = matrix._dataset
            watched[given] = name, setup.whole if given is setup.given else setup.start.conformed(given, name)
        if any(each.table.kind.is_batched for each in [setup.whole, *watched]):
            setup.params.check_pageable()
        warn_of_unused(setup.start.params)
        self._device = device or self._device
        if self._device is None or self._device.hardware != hardware_of(self.params):
            self._device = SharedBackend(setup)
        return setup, watched

    def _begin(
        self, setup: Setup, watched: Mapping[Dataset, tuple[str, Dataset]], scored: Sequence[Dataset] = ()
    ) -> None:
        """Make the booster and the eval sets. The labels of the `scored` are checked before other work."""
        params, objective = setup.params, setup.objective
        with self._device as backend:
            sets = {
                given: EvalSet(*named, backend, objective, setup.metrics) for given, named in watched.items()
            }
            for given in scored:
                _ = sets[given].scorer
            rows = setup.whole if setup.has_all_rows else setup.dataset
            training = EvalSet("dtrain", rows, backend, objective, setup.metrics)
            if setup.has_all_rows:
                training = sets.setdefault(setup.given, training)
            others = [each for each in sets.values() if each is not training]

            n_values = sum(count_unbinned(each.dataset) for each in [training, *others])
            n_rows = len(rows), sum(len(each.dataset) for each in others)
            require_room(backend, n_values, params.max_bin, n_rows, objective)
            for each in [training, *others]:
                each.scores = first_scores(backend, setup.start.learned, each.dataset)
            kind = GBLinear if params.booster == "gblinear" else Dart if params.drops_trees else GBTree
            self._booster = kind(backend, setup, [training, *others])
        self._eval_sets, self._learning_rate = sets, params.learning_rate
        self.params, self._model, self._is_stale = dict(setup.start.params), setup.start, True

    def _gradients_of(self, backend: Backend, dtrain: Matrix, custom: CustomObjective | None) -> Gradients:
        if custom is not None:
            table = dtrain._dataset.table.values
            return lambda scores, stats, _: fill_stats(
                backend, custom(for_user(by_row(scores), table), dtrain), stats
            )
        if self._gradients is None:
            assert self._booster is not None
            setup = self._booster.setup
            self._gradients = setup.objective.gradients(backend, setup.dataset)
        return self._gradients

    def _evaluate_anew(
        self, matrix: Matrix, name: str, custom: Any, output_margin: bool, backend_for: BackendFor | None
    ) -> tuple[dict[str, float], Array]:
        """The scores of a matrix that is not watched, and for a `custom` metric its predictions."""
        model = self.model
        dataset, rounds = model.conformed(matrix._dataset, name), model.tree_rounds(None)
        with backend_for(model, dataset.values, rounds) if backend_for else self._device as backend:
            metrics = choose_metrics(model.params, model.objective)
            rows = EvalSet(name, dataset, backend, model.objective, metrics)
            scorer = rows.scorer  # which checks the labels
            rows.scores = raw_scores(backend, model.learned, dataset.values, dataset.base_margins, rounds)
            if self._booster is not None and len(self._watched) < _MOST_WATCHED:
                self.watch(matrix, name)  # now that it is known to suit the model
            return scorer(rows.scores), custom and rows.predictions(output_margin)

    def _drop_booster(self) -> None:
        self._booster, self._gradients, self._eval_sets = None, None, {}

    def _abandon(self) -> None:
        """Let go of the device without reading from it."""
        self._drop_booster()
        self._device, self._watched = None, {}
        self.n_rounds = 0 if self._model is None else self._model.n_rounds


class _AtEarlierRound(NamedTuple):
    """What the built-in callbacks need of a model, as it was some rounds ago."""

    model: Any
    n_later: int

    def num_boosted_rounds(self) -> int:
        return self.model.num_boosted_rounds() - self.n_later

    def set_attr(self, **attributes: Any) -> None:
        self.model.set_attr(**attributes)


def _pass_on(model: Any, callbacks: Sequence[Any], method: str) -> Any:
    for callback in callbacks:
        returned = getattr(callback, method)(model)
        if not isinstance(returned, type(model)):
            raise TypeError(f"{type(callback).__name__}.{method} must return the model.")
        model = returned
    return model


def read_in_batches(
    n_rounds: int,
    add_round: Callable[[int], Callable[[], Scores] | None],
    most_rounds: Callable[[int], int],
    is_shown: bool = False,
) -> Iterator[tuple[int, Scores, int]]:
    """Yields each round's index, its scores, and how many later rounds have been added by then.

    `add_round` takes an index, and gives a function that reads the scores, or None to end training.
    `most_rounds` tells how many rounds can be added from an index on, such that only the last could be the
    one to stop at. So no round ever has to be taken back.
    """
    first, lively = 0, 1 if is_shown else MOST_UNREAD_ROUNDS
    while first < n_rounds:
        size = min(n_rounds - first, most_rounds(first), lively)
        start = time.perf_counter()
        unread: list[Callable[[], Scores]] = []
        try:
            while len(unread) < size and (read := add_round(first + len(unread))) is not None:
                unread.append(read)
        except Exception:
            # The rounds before it are reported, and their own errors come first.
            yield from _read_each(unread, first)
            raise
        yield from _read_each(unread, first)
        if len(unread) < size:
            return
        first += size
        if is_shown:
            rounds_per_second = size / max(time.perf_counter() - start, 1e-9)
            lively = int(min(max(rounds_per_second * _SHOWN_BATCH_SECONDS, 1), MOST_UNREAD_ROUNDS))


def _read_each(unread: list[Callable[[], Scores]], first: int) -> Iterator[tuple[int, Scores, int]]:
    for place, read in enumerate(unread):
        yield first + place, read(), len(unread) - 1 - place
