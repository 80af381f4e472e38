"""A boosted model's raw scores, (n_outputs, n_rows) float64 on a backend."""

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.predict import pack_trees
from gpuboost.backends.tables import kind_of
from gpuboost.data.dataset import Dataset
from gpuboost.model.linear import LinearModel
from gpuboost.training.xgb.gblinear import linear_scores
from gpuboost.training.xgb.model import Learned


def raw_scores(
    backend: Backend, learned: Learned, table: Array, margins: np.ndarray | None, rounds: range
) -> Array:
    """`rounds` are an Ensemble's, and `margins` take the place of the base scores."""

    def of_batch(batch: Array, own: np.ndarray | None) -> Array:
        if isinstance(learned, LinearModel):
            return linear_scores(backend, learned, batch, _constants(backend, learned, len(batch), own))
        start = None if own is None else _constants(backend, learned, len(batch), own)
        return backend.predict(batch, pack_trees(learned, batch.dtype, rounds), start=start)

    return kind_of(table).by_batch(of_batch, margins, lambda parts: backend.xp.concatenate(parts, axis=1))


def first_scores(backend: Backend, learned: Learned, dataset: Dataset) -> Array:
    """Those that training starts from. A model without rounds does not read the table."""
    if learned.n_rounds == 0:
        return _constants(backend, learned, len(dataset), dataset.base_margins)
    return raw_scores(backend, learned, dataset.values, dataset.base_margins, range(learned.n_rounds))


def check_margins(margins: np.ndarray | None, learned: Learned) -> None:
    if margins is not None and margins.shape[1] != learned.n_outputs:
        raise ValueError(
            f"base_margin has {margins.shape[1]} value(s) per row, but the model has {learned.n_outputs} "
            "output(s)."
        )


def _constants(backend: Backend, learned: Learned, n_rows: int, margins: np.ndarray | None) -> Array:
    check_margins(margins, learned)
    scores = backend.zeros((learned.n_outputs, n_rows), np.float64)
    scores[...] = backend.upload(learned.base_scores[:, None] if margins is None else margins.T)
    return scores
