"""XGBoost's linear booster: each round is a pass of coordinate descent on the second-order loss."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import sparse

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.tables import kind_of
from gpuboost.model.linear import LinearModel
from gpuboost.training.objectives import Gradients
from gpuboost.training.randomness import keys_of, read_seed
from gpuboost.training.sums import total_weight
from gpuboost.training.xgb.evaluation import EvalSet
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.setup import Setup

_CHUNK_CELLS = 2**22  # of a table that is predicted on, whose float64 copy is never whole
_TRANSPOSED_CELLS = 2**16  # at a time on the CPU, where they then stay in the cache


class GBLinear:
    def __init__(self, backend: Backend, setup: Setup, eval_sets: Sequence[EvalSet]) -> None:
        """The first of `eval_sets` is the one to train on."""
        (training, *watched), self._backend, self.setup = eval_sets, backend, setup
        self._start = start = cast(LinearModel, setup.start.learned)
        if training.dataset.table.categories:
            raise ValueError("booster='gblinear' cannot use categories. One-hot encode those columns.")
        self._columns, self._scores = _columns_and_ones(backend, training.dataset.values), training.scores
        if bool((abs(self._columns.values) == np.inf).any()):
            raise ValueError(
                "booster='gblinear' cannot use infinite values. Replace them, for example by NaN."
            )
        self._watched = [(_rows(backend, each.dataset.values), each.scores) for each in watched]
        self._weights = backend.upload(np.c_[start.weights, start.bias])
        self._stats = backend.zeros((*training.scores.shape, 2), np.float32)
        self._total_weight = total_weight(setup.given_weights, len(setup.dataset.labels), setup.dataset.comm)
        self._n_rounds, self._has_converged = start.n_rounds, False

    def boost(self, index: int, gradients: Gradients, learning_rate: float) -> None:
        backend, params = self._backend, self.setup.params
        if not self._has_converged:
            gradients(self._scores, self._stats, index)
            before, moves = self._weights.copy(), backend.zeros(self._scores.shape, np.float64)
            # The penalties are per unit of weight, so that they mean the same for any number of rows.
            l1, l2 = (penalty * self._total_weight for penalty in (params.reg_alpha, params.reg_lambda))
            for output in range(len(moves)):
                descent = Descent(
                    self._stats[output], moves[output], self._weights[output], learning_rate, l1, l2
                )
                backend.descend(self._columns, descent, np.array([self._columns.n_lines - 1]))
                for order in self._orders(descent, index):
                    backend.descend(self._columns, descent, order)
            self._scores += moves
            change = self._weights - before
            for rows, scores in self._watched:
                backend.add_products(rows, change, scores)
            self._has_converged = params.tolerance > 0 and float(abs(change).max()) <= params.tolerance
        self._n_rounds += 1

    def model(self) -> BoostedModel:
        weights = self._backend.download(self._weights).copy()  # later rounds change them in place
        if not np.isfinite(weights).all():
            raise OverflowError("Training diverged: a weight is no longer finite. Lower learning_rate.")
        learned = replace(self._start, bias=weights[:, -1], weights=weights[:, :-1], n_rounds=self._n_rounds)
        return replace(self.setup.start, learned=learned)

    def _orders(self, descent: Descent, index: int) -> Iterator[np.ndarray]:
        """Runs of features to step along. Each is chosen after the one before it has been taken."""
        backend, params, n_features = self._backend, self.setup.params, self._columns.n_lines - 1
        n_best = min(params.top_k or n_features, n_features)
        if params.feature_selector == "cyclic":
            yield np.arange(n_features)
        elif params.feature_selector in ("shuffle", "random"):
            keys = keys_of(
                read_seed(params.random_state), range(index * n_features, (index + 1) * n_features)
            )
            is_shuffled = params.feature_selector == "shuffle"
            yield keys.argsort() if is_shuffled else (keys % np.uint64(n_features)).astype(np.int64)
        else:
            for size in [n_best] if params.feature_selector == "thrifty" else [1] * n_best:
                steps = backend.download(backend.propose_steps(self._columns, descent))
                yield np.argsort(-abs(steps), kind="stable")[:size]


def linear_scores(backend: Backend, model: LinearModel, table: Array, scores: Array) -> Array:
    """Add the model's bias and products to `scores`, (n_outputs, n_rows), and return them."""
    weights = backend.upload(np.c_[model.weights, model.bias])
    step = max(1, _CHUNK_CELLS * len(table) // max(table.size, 1))
    for first in range(0, len(table), step):
        rows = _rows(backend, table if step >= len(table) else table[first : first + step])
        products = backend.zeros((model.n_outputs, rows.n_lines), np.float64)
        backend.add_products(rows, weights, products)
        scores[:, first : first + step] += products
    return scores


def _rows(backend: Backend, table: Array) -> Lines:
    if kind_of(table).is_sparse:
        return _sparse_lines(backend, table.matrix)
    values = backend.zeros(table.shape, np.float64)
    values[...] = backend.upload(table)
    return _dense_lines(backend, values)


def _columns_and_ones(backend: Backend, table: Array) -> Lines:
    n_rows, n_features = table.shape
    if kind_of(table).is_sparse:
        ones = sparse.csc_array(np.ones((n_rows, 1)))
        return _sparse_lines(backend, sparse.hstack([table.matrix.tocsc(), ones], format="csc"))
    values = backend.zeros((n_features + 1, n_rows), np.float64)
    step = max(64, (_CHUNK_CELLS if backend.is_asynchronous else _TRANSPOSED_CELLS) // n_features)
    for first in range(0, n_rows, step):
        values[:-1, first : first + step] = backend.upload(table[first : first + step]).T
    values[-1] = 1.0
    return _dense_lines(backend, values)


def _dense_lines(backend: Backend, values: Array) -> Lines:
    n_lines, length = values.shape
    starts = backend.upload(np.arange(n_lines + 1) * length)
    return Lines(values.ravel(), backend.zeros((0,), np.int32), starts, n_lines, np.full(n_lines, length))


def _sparse_lines(backend: Backend, matrix: sparse.sparray) -> Lines:
    parts = matrix.data.astype(np.float64), matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
    values, places, starts = map(backend.upload, parts)
    return Lines(values, places, starts, len(parts[2]) - 1, np.diff(parts[2]))
