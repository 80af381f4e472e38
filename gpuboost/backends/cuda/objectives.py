"""Gradients, links and metrics, on a GPU."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.cuda.chunks import upload
from gpuboost.backends.cuda.memory import CudaArrays
from gpuboost.backends.cuda.ranking import CudaRanker
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.objectives import BLOCK_ROWS, Link, Measure, Objectives, Summer
from gpuboost.backends.ranking import Groups, Ranker


class CudaObjectives(Objectives, CudaArrays):
    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, params: Array = None) -> None:
        n_outputs, n_rows = targets.scores.shape
        shape, params = self._gpu.shape_for(n_rows), self.xp.empty(0) if params is None else params
        self._gpu.launch(
            "gradients.compute_gradients", Variant(), shape, loss, targets, params, stats, n_rows, n_outputs
        )

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        totals = self.xp.empty(-(-len(targets.labels) // BLOCK_ROWS), np.float64)
        self._add_up(measure, parameter, targets, totals, self.xp.empty(0, np.int32), totals[:0])
        return totals

    def summer(self, measure: Measure, parameter: float, n_rows: int) -> Summer:
        room = self.xp.empty(-(-n_rows // BLOCK_ROWS), np.float64), self.xp.zeros(1, np.int32)
        return lambda targets, out: self._add_up(measure, parameter, targets, *room, out)

    def _add_up(self, measure: Measure, parameter: float, targets: Targets, *outputs: Array) -> None:
        if n_rows := len(targets.labels):
            shape = self._gpu.shape_for(1)._replace(grid=(-(-n_rows // BLOCK_ROWS),))
            self._gpu.launch(
                "measures.total_blocks", Variant(), shape, measure, parameter, targets, *outputs, n_rows
            )

    def linker(
        self,
        link: Link,
        shape: tuple[int, int],
        rows: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> Callable[[Array], Array]:
        if rows is None and (link == Link.IDENTITY or (link == Link.SORTED and shape[0] == 1)):
            return lambda scores: scores
        n_outputs, n_rows = shape
        takes_classes, grid = link >= Link.OWN_CLASS, self._gpu.shape_for(n_rows)
        out = self.xp.empty((1 if takes_classes else n_outputs, n_rows), np.float64)
        by_row = [
            self.xp.empty(0, np.int64) if each is None else upload(each.astype(np.int64))
            for each in (rows, classes if takes_classes else None)
        ]

        def linked(scores: Array) -> Array:
            arguments = (link, scores, scores.shape[1], n_outputs, *by_row, out, n_rows)
            self._gpu.launch("measures.link_scores", Variant(), grid, *arguments)
            return out

        return linked

    def square_mean(self, total: Array, weight: float) -> None:
        self._gpu.launch("measures.square_mean", Variant(), self._gpu.shape_for(1), total, weight)

    def ranker(self, groups: Groups) -> Ranker:
        return CudaRanker(self._gpu, groups)

    def probabilities(self, loss: Loss, scores: Array) -> Array:
        n_outputs, n_rows = scores.shape
        out, shape = self.xp.empty((n_rows, max(n_outputs, 2)), np.float64), self._gpu.shape_for(n_rows)
        self._gpu.launch(
            "gradients.compute_probabilities", Variant(), shape, loss, scores, out, n_rows, n_outputs
        )
        return out

    def log(self, values: Array) -> Array:
        out = self.xp.empty(values.shape, np.float64)
        self._gpu.launch(
            "gradients.compute_logs", Variant(), self._gpu.shape_for(len(out)), values, out, len(out)
        )
        return out
