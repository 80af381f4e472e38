"""What a model says of a table. Results are placed where the table is."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends import Backend, open_prediction_backend
from gpuboost.backends.arrays import is_on_device, placed_like, to_host
from gpuboost.backends.layout import Array
from gpuboost.backends.packing import pack_trees
from gpuboost.data.batches import BatchTable, by_batch
from gpuboost.model.linear import LinearModel
from gpuboost.training.config import n_jobs_of
from gpuboost.training.xgb.boosting import raw_scores
from gpuboost.training.xgb.custom import by_row
from gpuboost.training.xgb.model import BoostedModel

Finish = Callable[[Backend, Array], Array]  # from raw scores, (n_outputs, n_rows), to a result

_WALKS_WORTH_A_GPU = 2**20  # rows times trees; less host work is over before a copy to the device would be
_WALKS_PER_CELL = 8  # a backend sizes its threads by a table's values, each of which costs a fit this much


def prediction_backend(device: str | None, n_jobs: int | None, table: Array, n_trees: int) -> Backend:
    n_walks = len(table) * n_trees
    is_small = n_walks < _WALKS_WORTH_A_GPU
    return open_prediction_backend(device, n_jobs, n_walks // _WALKS_PER_CELL, is_small, is_on_device(table))


def backend_for(model: BoostedModel, table: Array, rounds: range) -> Backend:
    # A walk down a tree takes about as long as eight products.
    n_steps = table.size // (8 * len(table)) if isinstance(model.learned, LinearModel) else len(rounds)
    n_trees = n_steps * model.learned.n_outputs
    return prediction_backend(model.params.get("device"), n_jobs_of(model.params), table, n_trees)


def margins(backend: Backend, scores: Array) -> Array:
    return by_row(scores)


def predict(
    model: BoostedModel, table: Array, base_margins: np.ndarray | None, rounds: range, finish: Finish
) -> Array:
    with backend_for(model, table, rounds) as backend:
        scores = raw_scores(backend, model.learned, table, base_margins, rounds)
        return placed_like(finish(backend, scores), table)


def leaves(model: BoostedModel, table: Array, rounds: range, strict_shape: bool = False) -> Array:
    """Each row's leaf in each tree. As in XGBoost, a round's trees are in order of their outputs."""
    if isinstance(table, BatchTable):
        parts = by_batch(table, None, lambda batch, _: to_host(leaves(model, batch, rounds, strict_shape)))
        return np.concatenate(parts)
    trees = model.ensemble
    shape = (len(rounds) // model.num_parallel_tree, model.num_parallel_tree, trees.n_outputs)
    order = np.arange(np.prod(shape)).reshape(shape).swapaxes(1, 2)
    with backend_for(model, table, rounds) as backend:
        found = backend.apply(table, pack_trees(trees, table.dtype, rounds))
        found = placed_like(found[order.ravel()].T if min(shape[1:]) > 1 else found.T, table)
    if strict_shape:
        return found.reshape(len(table), *order.shape)
    return found[:, 0] if order.size == 1 else found
