"""Gradients, links and metrics, on a GPU."""

from types import ModuleType

import numpy as np

from gpuboost.backends.cuda import (
    ranking,
)
from gpuboost.backends.cuda.launch import WARP, Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.measures import BLOCK_ROWS, Measure
from gpuboost.backends.objectives import Objectives
from gpuboost.backends.ranking import Contest, Groups, Standings


class CudaObjectives(Objectives):
    _gpu: Gpu
    xp: ModuleType

    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, knobs: Array = None) -> None:
        n_outputs, n_rows = targets.scores.shape
        shape, knobs = self._gpu.shape_for(n_rows), self.xp.empty(0) if knobs is None else knobs
        self._gpu.launch(
            "gradients.compute_gradients", Variant(), shape, loss, targets, knobs, stats, n_rows, n_outputs
        )

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        n_rows = len(targets.labels)
        out = self.xp.empty(-(-n_rows // BLOCK_ROWS), np.float64)
        shape = self._gpu.shape_for(len(out) * WARP)
        self._gpu.launch("measures.total_blocks", Variant(), shape, measure, parameter, targets, out, n_rows)
        return out

    def rank_rows(self, groups: Groups, scores: Array) -> Array:
        return ranking.rank_rows(self._gpu, groups, scores)

    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        ranking.pair_gradients(self._gpu, contest, standings, scores, key, stats)

    def count_wins(self, groups: Groups, scores: Array) -> Array:
        return ranking.count_wins(self._gpu, groups, scores)

    def sigmoid(self, values: Array) -> Array:
        return self._of_each("gradients.compute_sigmoids", values)

    def probabilities(self, loss: Loss, scores: Array) -> Array:
        n_outputs, n_rows = scores.shape
        out, shape = self.xp.empty((n_rows, max(n_outputs, 2)), np.float64), self._gpu.shape_for(n_rows)
        self._gpu.launch(
            "gradients.compute_probabilities", Variant(), shape, loss, scores, out, n_rows, n_outputs
        )
        return out

    def log(self, values: Array) -> Array:
        return self._of_each("gradients.compute_logs", values)

    def exp(self, values: Array) -> Array:
        return self._of_each("gradients.compute_exps", values)

    def _of_each(self, kernel: str, values: Array) -> Array:
        out = self.xp.empty(values.shape, np.float64)
        self._gpu.launch(kernel, Variant(), self._gpu.shape_for(len(out)), values, out, len(out))
        return out
