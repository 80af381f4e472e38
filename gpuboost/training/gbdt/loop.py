"""The rounds of gradient boosting."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import pack_trees
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.cart import CartGrower, Labels, TreeSettings
from gpuboost.training.gbdt.groups import Groups
from gpuboost.training.gbdt.losses import BoostingLoss
from gpuboost.training.gbdt.rows import LabelledRows, Subsampler
from gpuboost.training.gbdt.settings import Schedule
from gpuboost.training.randomness import key_of, keys_of
from gpuboost.training.sums import weighted_mean

_CENTRE_ROWS = 128


class Progress(NamedTuple):
    """The rounds so far: the model, and all that it takes to go on from it."""

    ensemble: Ensemble
    steps: np.ndarray  # each node's value before the learning rate
    history: np.ndarray  # (n_rounds, 3): loss in the bag, loss out of it, and its fall; NaN without a bag
    seed: int


class _Scores:
    """The raw scores of some rows, kept up to date on the backend."""

    def __init__(
        self, backend: Backend, loss: BoostingLoss, rows: LabelledRows, start: Ensemble | np.ndarray
    ) -> None:
        self._backend, self._loss = backend, loss
        self.table, self._targets = backend.upload(rows.table), backend.upload(loss.targets(rows.labels))
        self.weights = None if rows.weights is None else backend.upload(rows.weights)
        if isinstance(start, Ensemble):
            self.values = backend.predict(
                self.table, pack_trees(start, self.table.dtype, range(start.n_rounds))
            )
        else:
            self.values = backend.zeros((len(start), len(self.table)), np.float64)
            self.values += backend.upload(start)[:, None]
        self.compare()

    def leaves(self, tree: Ensemble) -> Array:
        return self._backend.apply(self.table, pack_trees(tree, self.table.dtype, range(1)))[0]

    def add(self, output: int, values: np.ndarray, leaves: Array) -> None:
        scores = self.values[output]
        scores += self._backend.upload(values).take(leaves)

    def compare(self) -> None:
        """Bring `errors` up to date. They stay as they are while a round adds its trees."""
        self.errors = self._loss.errors(self._backend, self._targets, self.values)

    def mean_losses(self, *weightings: Array | None) -> list[float]:
        """The loss under each set of weights; NaN where those are all zero."""
        losses, xp = self._loss.row_losses(self._backend, self.errors), self._backend.xp
        return [
            self._loss.reported_factor * weighted_mean(losses, weights, xp)
            if weights is None or weights.any()
            else math.nan
            for weights in weightings
        ]


class Booster:
    """Adds rounds to a model. Each depends only on the seed, its number and the scores before it."""

    def __init__(
        self,
        backend: Backend,
        loss: BoostingLoss,
        settings: tuple[TreeSettings, Schedule],
        rows: tuple[LabelledRows, LabelledRows | None],
        seed: int,
        earlier: Progress | None,
    ) -> None:
        """`rows` are those to train on, and those that decide when to stop."""
        (tree_settings, schedule), (training, validation) = settings, rows
        self._backend, self._loss, self._schedule, self._seed = backend, loss, schedule, seed
        if earlier:
            self._base_scores = earlier.ensemble.base_scores
        elif schedule.starts_from_zero:
            self._base_scores = np.zeros(loss.n_outputs)
        else:
            self._base_scores = loss.base_scores(training.labels, training.weights)
        self._trees = [earlier.ensemble] if earlier else []
        self._steps = [earlier.steps] if earlier else []
        self._history: list[list[float]] = earlier.history.tolist() if earlier else []

        self._grower = CartGrower(
            backend,
            training.table,
            tree_settings,
            counts_rows=training.weights is None,
            targets=training.labels,
        )
        start = earlier.ensemble if earlier else self._base_scores
        self._training = _Scores(backend, loss, training._replace(table=self._grower.table), start)
        self._validation = _Scores(backend, loss, validation, start) if validation else None
        self._validation_losses: list[float] = []
        n_rows = len(training.labels)
        self._ones = backend.xp.ones(n_rows)
        # Stream 0 of the seed holds rows out, and stream 1 has a key for each round.
        self._rounds_seed, rows_seed = map(int, keys_of(seed, range(1, 3)))
        self._subsampler = (
            Subsampler(backend, rows_seed, n_rows, schedule.subsample) if schedule.subsample < 1 else None
        )

    def rounds(self) -> Iterator[int]:
        """Run the remaining rounds, and yield the number of each when it is done."""
        for number in range(len(self._history), self._schedule.n_rounds):
            with np.errstate(over="ignore", invalid="ignore"):  # the mean loss raises if scores overflow
                self._run_round(number)
            yield number
            if self._has_stalled():
                return

    @property
    def last_loss(self) -> float:
        return self._history[-1][0]

    def progress(self) -> Progress:
        return Progress(
            Ensemble.joined(self._trees), np.concatenate(self._steps), np.array(self._history), self._seed
        )

    def _run_round(self, number: int) -> None:
        training, validation = self._training, self._validation
        keys = keys_of(key_of(self._rounds_seed, number), range(self._loss.n_outputs + 1))
        self._loss.begin_round(self._backend, training.errors, training.weights)

        in_bag, out_of_bag = training.weights, None
        if self._subsampler:
            weights = self._ones if training.weights is None else training.weights
            in_bag = weights * self._subsampler.draw(keys[-1])
            out_of_bag = weights - in_bag
            before = self._history[-1][1] if self._history else math.nan
            before = training.mean_losses(out_of_bag)[0] if math.isnan(before) else before

        for output in range(self._loss.n_outputs):
            self._add_tree(output, in_bag, keys[output : output + 1])

        training.compare()
        if out_of_bag is None:
            self._history.append([*training.mean_losses(in_bag), math.nan, math.nan])
        else:
            inside, outside = training.mean_losses(in_bag, out_of_bag)
            self._history.append([inside, outside, before - outside])
        if validation:
            validation.compare()
            self._validation_losses += validation.mean_losses(validation.weights)

    def _add_tree(self, output: int, weights: Array | None, key: np.ndarray) -> None:
        backend, training = self._backend, self._training
        gradients = self._loss.negative_gradients(backend, training.errors, output)
        labels = Labels(gradients.reshape(-1, 1), self._centre_of(gradients))
        tree = self._grower.grow(labels, (self._ones if weights is None else weights).reshape(1, -1), key)

        assert tree.n_rows is not None
        is_leaf = tree.left == LEAF
        of_rows = self._grower.look_up(tree, np.arange(len(is_leaf)))
        leaves = Groups(backend, of_rows, weights, tree.n_rows * is_leaf)
        steps = np.where(
            is_leaf, self._loss.steps(training.errors, gradients, tree, leaves), tree.value[:, 0]
        )
        values = self._schedule.learning_rate * steps
        if not np.isfinite(values).all():
            raise OverflowError("Training diverged: a leaf is no longer finite. Lower learning_rate.")

        training.add(output, values, leaves.of_rows)
        if self._validation:
            self._validation.add(output, values, self._validation.leaves(tree))
        self._trees.append(replace(tree, base_scores=self._base_scores, value=values))
        self._steps.append(steps)

    def _centre_of(self, gradients: Array) -> float:
        """The median of a few rows. Outliers would drag a mean away from the rows that need precision."""
        sample = np.sort(self._backend.download(gradients[:: max(1, len(gradients) // _CENTRE_ROWS)]))
        return float(sample[len(sample) // 2]) + 0.0

    def _has_stalled(self) -> bool:
        """Whether the last validation loss beats none of the `patience` before it by more than `tol`."""
        patience, losses = self._schedule.patience, self._validation_losses
        if patience is None or len(losses) <= patience:
            return False
        return losses[-1] + self._schedule.tol >= max(losses[-patience - 1 : -1])
