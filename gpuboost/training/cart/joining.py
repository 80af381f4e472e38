"""Joining batches of trees as they come, so that a forest is never in memory twice."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.model import Ensemble

_SPARE_ROOM = 1.125  # which takes no memory unless it is written to


class Joiner:
    """Copies each batch to the end of arrays that are sized for the whole forest from the trees so far."""

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._starts = n_trees, [0]
        self._arrays: dict[str, np.ndarray] = {}

    def add(self, batch: Ensemble) -> Ensemble:
        """Returns all the trees so far."""
        if batch.n_trees == self._n_trees:
            return batch
        begin = self._starts[-1]
        self._starts += (begin + batch.tree_starts[1:]).tolist()
        end, share = self._starts[-1], (len(self._starts) - 1) / self._n_trees
        for name, added in batch.node_arrays().items():
            array = self._arrays.get(name, added[:0])
            if len(array) < end:
                self._arrays[name] = np.empty((int(_SPARE_ROOM * end / share), *added.shape[1:]), added.dtype)
                self._arrays[name][:begin] = array[:begin]
            self._arrays[name][begin:end] = added
        filled: dict[str, Any] = {name: array[:end] for name, array in self._arrays.items()}
        return replace(batch, tree_starts=np.array(self._starts), **filled)
