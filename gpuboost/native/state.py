"""The part of a Booster that changes: its parameters, its model so far, and any training in progress."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from gpuboost import prediction
from gpuboost.backends.arrays import placed_like
from gpuboost.backends.layout import Array
from gpuboost.native.matrix import DMatrix, rows_of
from gpuboost.native.session import Plan, Session, SharedBackend, check_continuable, eval_dataset
from gpuboost.training.config import n_jobs_of
from gpuboost.training.objectives import Objective
from gpuboost.training.xgb.boosting import raw_scores
from gpuboost.training.xgb.dart import drops_trees, without_dropped
from gpuboost.training.xgb.evaluation import Scorer, choose_metrics
from gpuboost.training.xgb.model import BEST, BoostedModel
from gpuboost.training.xgb.rows import Rows
from gpuboost.training.xgb.setup import BoostingParams
from gpuboost.training.xgb.tree_params import TreeParams

CustomObjective = Callable[[Array, DMatrix], Any]  # (raw scores, matrix) -> (gradient, hessian)
CustomMetric = Callable[[Array, DMatrix], Any]  # (predictions, matrix) -> (name, score), or a list of those
Scores = list[tuple[str, str, Any]]  # with the names of the eval set and of the metric

_MOST_WATCHED = 8  # a loop that makes a new matrix for each score must not fill the memory with them


class State:
    """Trees stay on the device until someone asks for `model`."""

    def __init__(self, model: BoostedModel | None) -> None:
        self.params: dict[str, Any] = {} if model is None else dict(model.params)
        self.attributes: dict[str, str] = {} if model is None else dict(model.attributes)
        self.n_rounds = 0 if model is None else model.n_rounds
        self.classes = None if model is None else model.classes
        self.given: set[str] = set()  # the parameters that the user set, rather than a model brought
        self.shared: SharedBackend | None = None
        self.device_name = "cpu"  # where `train` ran
        self._model, self._is_stale = model, False
        self._session: Session | None = None
        self._watched: dict[DMatrix, str] = {}

    @property
    def model(self) -> BoostedModel:
        if (model := self._settled()) is not None:
            return model
        if not self._watched:
            raise ValueError("This Booster is not trained yet. Use train, or call update.")
        # A loop that computes its own gradients asks for predictions before the first round.
        start = Plan(self.params, None, next(iter(self._watched)), (), is_custom=True).start
        return replace(start, attributes=dict(self.attributes))

    def objective(self) -> Objective:
        return self.model.objective if self._session is None else self._session.plan.setup.objective

    def at_rest(self) -> "State":
        """A copy that refers to no matrix and no device."""
        state = State(self._settled())
        state.params, state.attributes = dict(self.params), dict(self.attributes)
        state.given = set(self.given)
        return state

    def release(self) -> None:
        self._end_session()
        self.abandon()

    def abandon(self) -> None:
        """Let go of the device without reading from it. Rounds that were not read are lost."""
        self._session, self._watched, self.shared = None, {}, None
        self.n_rounds = 0 if self._model is None else self._model.n_rounds

    def set_params(self, changes: Mapping[str, Any]) -> None:
        changed = {name for name, value in changes.items() if self.params.get(name) != value}
        if not changed:
            self.given.update(changes)
            return
        params = {**self.params, **changes}
        if changed == {"learning_rate"} and self._session is not None:
            self._session.learning_rate = TreeParams.checked(changes).learning_rate
        else:
            BoostingParams.checked(params)
            self._end_session()
            if self._model is not None:
                check_continuable(self._model, params)
        self.params, self._is_stale = params, True
        self.given.update(changes)

    def set_attributes(self, changes: Mapping[str, Any]) -> None:
        merged = {**self.attributes, **changes}
        self.attributes = {key: str(value) for key, value in merged.items() if value is not None}
        self._is_stale = True

    def forget_best(self) -> None:
        self.set_attributes(dict.fromkeys(BEST))

    def watch(self, matrix: DMatrix, name: str) -> None:
        """Keep the matrix's scores up to date, from the next update on."""
        rows_of(matrix, name)
        self._watched.setdefault(matrix, name)

    def plan(self, dtrain: DMatrix, is_custom: bool) -> Plan:
        """Check all that training needs, on the host."""
        self._end_session()
        return Plan(self.params, self._settled(), dtrain, list(self._watched.items()), is_custom)

    def device(self, plan: Plan) -> SharedBackend:
        if self.shared is None or self.shared.settings != (self.params.get("device"), n_jobs_of(self.params)):
            self.shared = SharedBackend(self.params, plan.n_cells, plan.rows.source.whole)
        return self.shared

    def begin(self, plan: Plan, scored: Sequence[DMatrix] = ()) -> Session:
        with (shared := self.device(plan)):
            self._session = Session(plan, shared, scored)
        self.params, self._model, self._is_stale = dict(plan.params), plan.start, True
        return self._session

    def update(self, dtrain: DMatrix, custom: CustomObjective | None) -> None:
        session, rows = self._session, rows_of(dtrain, "dtrain")
        if (
            session is None
            or session.plan.given is not rows
            or session.plan.is_custom != (custom is not None)
            or any(matrix._rows not in session.plan.watched for matrix in self._watched)
        ):
            del session  # so that its memory is free for the next
            session = self.begin(self.plan(dtrain, custom is not None))
        with session.shared as backend:
            session.add_round(
                custom
                and (lambda scores: custom(_for_user(prediction.margins(backend, scores), rows), dtrain))
            )
        self.n_rounds, self._is_stale = self.n_rounds + 1, True

    def evaluate(
        self, evals: Sequence[tuple[DMatrix, str]], custom: CustomMetric | None, output_margin: bool
    ) -> list[tuple[str, str, float]]:
        """The name of each matrix and metric, with the score. As in XGBoost, custom metrics come last."""
        results, of_custom = [], []
        for matrix, name in evals:
            scores, predictions = self._evaluate(matrix, name, custom and self._finish(output_margin))
            if custom is not None:
                of_custom += [
                    (name, *pair) for pair in _read_scores(custom(predictions, matrix), scores).items()
                ]
            results += [(name, metric, score) for metric, score in scores.items()]
        return results + of_custom

    @property
    def is_asynchronous(self) -> bool:
        """Whether reading a round's scores makes the host wait."""
        return self._session is not None and self._session.backend.is_asynchronous

    def queue_scores(self, evals: Sequence[tuple[DMatrix, str]]) -> Callable[[], Scores]:
        """As `evaluate`, of watched matrices while the device is held. Only calling the result waits."""
        session = cast(Session, self._session)
        queued = [
            (name, session.scorer(matrix._rows).queue(session.scores[matrix._rows], session.shared.unread))
            for matrix, name in evals
        ]
        return lambda: [(name, *pair) for name, read in queued for pair in read().items()]

    def from_kept_scores(self, rows: Rows, finish: prediction.Finish) -> Array | None:
        """A prediction from the scores that training keeps, if it keeps them for these rows."""
        if self._session is None or rows not in self._session.scores:
            return None
        with self._session.shared as backend:
            return _for_user(finish(backend, self._session.scores[rows]), rows)

    def drops(self) -> bool:
        return drops_trees(BoostingParams.checked(self.params))

    def next_round_model(self) -> BoostedModel:
        model = self.model
        if not self.drops():
            return model
        params = BoostingParams.checked(self.params)
        return replace(
            model, learned=without_dropped(params, self.n_rounds, model.ensemble, model.tree_weights)
        )

    def _finish(self, output_margin: bool) -> prediction.Finish:
        return prediction.margins if output_margin else self.objective().predictions

    def _evaluate(
        self, matrix: DMatrix, name: str, finish: prediction.Finish | None
    ) -> tuple[dict[str, float], Array]:
        session, given = self._session, rows_of(matrix, name)
        if session is not None and given in session.scores:
            with session.shared:
                scores = session.scorer(given).queue(session.scores[given], session.shared.unread)()
                return scores, finish and self.from_kept_scores(given, finish)
        model = self.model
        rows, rounds = model.conformed(given, name), model.tree_rounds(None)
        metrics = choose_metrics(model.params, model.objective)
        dataset = eval_dataset(rows, name, model.objective, metrics)
        with prediction.backend_for(model, rows.source.values, rounds) as backend:
            scorer = Scorer(backend, model.objective, dataset, metrics)
            raw = raw_scores(backend, model.learned, rows.source.values, rows.margins, rounds)
            if session is not None and len(self._watched) < _MOST_WATCHED:
                self.watch(matrix, name)  # now that it is known to suit the model
            return scorer(raw), finish and _for_user(finish(backend, raw), rows)

    def _settled(self) -> BoostedModel | None:
        if self._is_stale and self._model is not None:
            if self._session is not None:
                with self._session.shared:
                    self._model = self._session.model()
            self._model = replace(
                self._model, params=dict(self.params), attributes=dict(self.attributes), classes=self.classes
            )
        self._is_stale = False
        return self._model

    def _end_session(self) -> None:
        self._settled()
        self._session = None


def _for_user(result: Array, rows: Rows) -> Array:
    """A copy that the user's code may change, where the table is."""
    placed = placed_like(result, rows.table.values)
    return placed.copy() if placed is result else placed


def _read_scores(returned: Any, known: Mapping[str, float]) -> dict[str, float]:
    pairs = returned if isinstance(returned, list) else [returned]
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise TypeError(f"A custom metric must return (name, score) or a list of those, got {returned!r}.")
    # Old scripts call their own metric "error" or "rmse", beside the objective's own of that name.
    return {f"custom_{name}" if name in known else name: float(score) for name, score in pairs}
