"""Friedman's gradient boosting: CART trees fitted to negative gradients, with a line search in each leaf."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.arithmetic import fixed_point_scale
from gpuboost.backends.gbdt import N_TOTALS, GbdtArgs, GbdtLoss, GbdtState, Ranked, ScoredRows, chunk_rows_of
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.predict import pack_trees
from gpuboost.data.dataset import Dataset
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.cart import CartGrower, Labels, TreeSettings
from gpuboost.training.cart.losses import BoostingLoss, rounded_level
from gpuboost.training.member_draws import hold_out
from gpuboost.training.params import check_number
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import fixed_sum


class GbdtParams(NamedTuple):
    n_rounds: int
    learning_rate: float
    subsample: float
    starts_from_zero: bool
    patience: int | None  # None never stops early
    validation_fraction: float
    tol: float


def read_gbdt_params(params: Mapping[str, Any], n_earlier_rounds: int) -> GbdtParams:
    init, patience = params["init"], params["n_iter_no_change"]
    if init is not None and not (isinstance(init, str) and init == "zero"):
        raise ValueError(
            f"init must be None or 'zero', got {init!r}. Starting from an estimator is not supported."
        )
    n_rounds = check_number("n_estimators", params["n_estimators"], "[1, inf)", Integral)
    if n_rounds < n_earlier_rounds:
        raise ValueError(
            f"warm_start needs n_estimators of at least the {n_earlier_rounds} fitted, got {n_rounds}."
        )
    return GbdtParams(
        n_rounds=n_rounds,
        learning_rate=check_number("learning_rate", params["learning_rate"], "[0, inf)"),
        subsample=check_number("subsample", params["subsample"], "(0, 1]"),
        starts_from_zero=init is not None,
        patience=None
        if patience is None
        else check_number("n_iter_no_change", patience, "[1, inf)", Integral),
        validation_fraction=check_number("validation_fraction", params["validation_fraction"], "(0, 1)"),
        tol=check_number("tol", params["tol"], "[0, inf)"),
    )


def split_validation(dataset: Dataset, seed: int, fraction: float) -> tuple[Dataset, Dataset]:
    """The rows to train on, and `fraction` of them, or of each class, to validate on."""
    is_held = hold_out(seed, dataset.labels if dataset.classes else np.zeros(len(dataset)), fraction)
    if not is_held.any():
        raise ValueError(
            f"n_iter_no_change needs rows to hold out, but none of the {len(is_held)} sample(s) can be "
            "spared. Pass more rows, or n_iter_no_change=None."
        )
    return dataset.take(np.flatnonzero(~is_held)), dataset.take(np.flatnonzero(is_held))


class Progress(NamedTuple):
    """The rounds so far: the model, and all that it takes to go on from it."""

    ensemble: Ensemble
    steps: np.ndarray  # each node's value before the learning rate
    history: np.ndarray  # (n_rounds, 3): loss in the bag, loss out of it, and its fall; NaN without a bag
    seed: int


class _PlacedRows(NamedTuple):
    """The rows to train on, or those that decide when to stop, on the backend."""

    table: Array
    rows: ScoredRows
    total_weight: float


class GbdtTrainer:
    """Adds rounds to a model. Each depends only on the seed, its number and the scores before it."""

    def __init__(
        self,
        backend: Backend,
        training: Dataset,
        validation: Dataset | None,
        loss: BoostingLoss,
        tree_settings: TreeSettings,
        params: GbdtParams,
        seed: int,
        earlier: Progress | None,
    ) -> None:
        """All rows have a positive weight. Those of `validation` decide when to stop."""
        self._backend, self._loss, self._params, self._seed = backend, loss, params, seed
        if earlier:
            self._base_scores = earlier.ensemble.base_scores
        elif params.starts_from_zero:
            self._base_scores = np.zeros(loss.n_outputs)
        else:
            self._base_scores = loss.base_scores(training.labels, training.weights)
        self._trees = [earlier.ensemble] if earlier else []
        self._steps = [earlier.steps] if earlier else []
        self._history: list[list[float]] = earlier.history.tolist() if earlier else []
        self._validation_losses: list[float] = []

        self._grower = grower = CartGrower(
            backend,
            training.values,
            tree_settings,
            counts_rows=training.weights is None,
            targets=training.labels,
            n_kept=loss.n_outputs,
            weights=training.weights,
        )
        self._has_bag = params.subsample < 1
        self._parts = [self._place(training, grower.table, self._has_bag)]
        if validation is not None:
            self._parts.append(self._place(validation, backend.upload(validation.values), has_bag=False))
        own, takes_means = self._parts[0].rows, loss.kind == GbdtLoss.SQUARED
        self._state = state = GbdtState(
            _stage_args(loss, params, training, seed),
            own,
            grower.trees,
            steps=grower.trees.values if takes_means else backend.zeros((len(grower.trees.nodes), 1), float),
            keys=backend.zeros((loss.n_outputs,), np.uint64),
            centres=backend.zeros((loss.n_outputs,), float),
        )
        self._stages = backend.gbdt_stages(state, grower.max_nodes, len(self._history))
        self._stages.compare(own, ends_round=False)

        weights = own.bag if self._has_bag else own.weights
        weights = weights[None] if weights.size else backend.repeat(np.ones(1), own.n_rows)
        self._growth = [
            (
                Labels(own.gradients[k].reshape(-1, 1), state.centres[k : k + 1]),
                weights,
                state.keys[k : k + 1],
            )
            for k in range(loss.n_outputs)
        ]
        # The first improvement is over the last loss out of a bag or, failing that, out of the first bag.
        self._last_outside = self._history[-1][1] if self._history else math.nan
        self._must_score_start = self._has_bag and math.isnan(self._last_outside)

    def batches(self, is_monitored: bool, is_shown: bool) -> Iterator[int]:
        """Run the remaining rounds, and yield how many each batch adds. A monitor needs batches of one."""
        grower, n_outputs = self._grower, self._loss.n_outputs
        is_watched = is_shown or self._params.patience is not None
        batch_rounds = 1 if is_monitored else grower.affordable_rounds(n_outputs, is_watched)
        n_rounds = self._params.n_rounds - len(self._history)
        for trees in grower.run_rounds(self._run_round, n_rounds, batch_rounds):
            n_kept = self._read_losses(trees.n_trees // n_outputs)
            self._keep(trees.trees(0, n_kept * n_outputs))
            yield n_kept
            if self._has_stalled():
                return

    @property
    def last_loss(self) -> float:
        return self._history[-1][0]

    def progress(self) -> Progress:
        return Progress(
            Ensemble.joined(self._trees), np.concatenate(self._steps), np.array(self._history), self._seed
        )

    def _run_round(self) -> None:
        stages, grower, loss = self._stages, self._grower, self._loss
        if loss.kind == GbdtLoss.HUBER:
            stages.select(Ranked.ERRORS, rounded_level(loss.level))
        if self._has_bag:
            stages.select(Ranked.DRAWS, 0.0)
        stages.begin_round()
        if self._must_score_start:
            stages.compare(self._state.rows, ends_round=False)
            self._must_score_start = False

        for output, arguments in enumerate(self._growth):
            grower.grow(*arguments)
            for part in self._parts:
                grower.find_leaves(part.table, part.rows.leaves)
            if loss.leaf_level is not None:
                stages.select(Ranked.RESIDUALS, rounded_level(loss.leaf_level))
            if loss.kind >= GbdtLoss.HUBER:
                stages.sum_leaves(output)
            for part in self._parts:
                if output + 1 < loss.n_outputs:
                    stages.add_steps(part.rows, output)
                else:
                    stages.compare(part.rows, ends_round=True)

    def _place(self, given: Dataset, table: Array, has_bag: bool) -> _PlacedRows:
        backend, n_outputs, n_rows = self._backend, self._loss.n_outputs, len(given.labels)
        chunk_rows, nothing = chunk_rows_of(n_rows), backend.zeros((0,), float)
        if self._trees:  # from a warm start
            scores = backend.predict(
                table, pack_trees(self._trees[0], table.dtype, range(len(self._history)))
            )
        else:
            scores = backend.repeat(self._base_scores, n_rows)
        rows = ScoredRows(
            labels=backend.upload(given.labels + 0.0),  # no residual is then -0.0, which has a key of its own
            weights=nothing if given.weights is None else backend.upload(np.array(given.weights)),
            bag=backend.zeros((n_rows,), float) if has_bag else nothing,
            scores=scores,
            gradients=backend.zeros((n_outputs, n_rows), float),
            residuals=nothing if self._loss.leaf_level is None else backend.zeros((n_rows,), float),
            leaves=backend.zeros((n_rows,), np.int32),
            chunk_totals=backend.zeros((N_TOTALS, -(-n_rows // chunk_rows)), float),
            totals=backend.zeros((self._grower.capacity // n_outputs + 1, N_TOTALS), float),
            n_rows=n_rows,
            chunk_rows=chunk_rows,
        )
        return _PlacedRows(table, rows, n_rows if given.weights is None else fixed_sum(given.weights))

    def _read_losses(self, n_rounds: int) -> int:
        """Note those of a batch up to any stop, and return the number of rounds that they cover."""
        training, *held_out = self._parts
        totals = [self._backend.download(part.rows.totals[: n_rounds + 1]).tolist() for part in self._parts]
        if self._has_bag and math.isnan(self._last_outside):
            self._last_outside = self._mean_losses(training, totals[0][0])[1]
        for n_done in range(1, n_rounds + 1):
            inside, outside = self._mean_losses(training, totals[0][n_done])
            self._history.append([inside, outside, self._last_outside - outside])
            self._last_outside = outside
            self._validation_losses += [self._mean_losses(part, totals[1][n_done])[0] for part in held_out]
            if self._has_stalled():
                return n_done
        return n_rounds

    def _keep(self, trees: Ensemble) -> None:
        steps = trees.value[:, 0]
        if self._loss.kind != GbdtLoss.SQUARED:
            searched = self._backend.download(self._state.steps[: len(steps)])[:, 0]
            steps = np.where(trees.left == LEAF, searched, steps)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._params.learning_rate * steps
        if not np.isfinite(values).all():
            raise OverflowError("Training diverged: a leaf is no longer finite. Lower learning_rate.")
        self._trees.append(replace(trees, base_scores=self._base_scores, value=values))
        self._steps.append(steps)

    def _mean_losses(self, part: _PlacedRows, totals: list[float]) -> tuple[float, float]:
        """In the bag and out of it, which is NaN if no row is."""
        if not all(map(math.isfinite, totals)):
            raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
        (inside, weight_inside, outside, weight_outside), factor = totals, self._loss.reported_factor
        return (
            factor * (inside / (weight_inside or part.total_weight)),
            factor * (outside / weight_outside) if weight_outside else math.nan,
        )

    def _has_stalled(self) -> bool:
        """Whether the last validation loss beats none of the `patience` before it by more than `tol`."""
        patience, losses = self._params.patience, self._validation_losses
        if patience is None or len(losses) <= patience:
            return False
        return losses[-1] + self._params.tol >= max(losses[-patience - 1 : -1])


def _stage_args(loss: BoostingLoss, params: GbdtParams, rows: Dataset, seed: int) -> GbdtArgs:
    n_rows, n_outputs = len(rows.labels), loss.n_outputs
    rounds_seed, rows_seed = keys_of(seed, range(1, 3))  # stream 0 of the seed holds rows out
    return GbdtArgs(
        loss=loss.kind.value,
        n_outputs=n_outputs,
        learning_rate=float(params.learning_rate),
        slope_below=(loss.level - 1) * loss.slope,
        slope_above=loss.level * loss.slope,
        damping=(n_outputs - 1) / n_outputs or 1.0,
        weight_scale=1.0 if rows.weights is None else float(fixed_point_scale(rows.weights.max(), n_rows)),
        rounds_seed=rounds_seed,
        rows_seed=rows_seed,
        n_drawn=max(1, int(params.subsample * n_rows)),
    )
