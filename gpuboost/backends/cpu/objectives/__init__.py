"""Gradients, links and metrics, on the CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuboost.backends.cpu.memory import CpuArrays
from gpuboost.backends.cpu.objectives import gradients, losses, measures
from gpuboost.backends.cpu.objectives.ranking import CpuRanker
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.objectives import BLOCK_ROWS, Link, Measure, Objectives, Summer
from gpuboost.backends.ranking import Groups, Ranker


def _of_each(loop: Callable[[np.ndarray, np.ndarray], None], values: np.ndarray) -> np.ndarray:
    out = np.empty(values.shape)
    loop(values.ravel(), out.ravel())
    return out


class CpuObjectives(Objectives, CpuArrays):
    def compute_gradients(
        self, loss: Loss, targets: Targets, stats: np.ndarray, params: Array = None
    ) -> None:
        scratch = np.empty((self._pool.size, len(stats) + 2, min(stats.shape[1], gradients.BLOCK_ROWS)))
        pairs, n_tasks = stats.reshape(len(stats), -1), -(-len(targets.labels) // gradients.BLOCK_ROWS)
        if loss <= Loss.SOFTMAX:
            self._pool.for_each(gradients.compute_gradients, n_tasks, loss.value, targets, pairs, scratch)
        else:
            self._pool.for_each(
                losses.compute_gradients, n_tasks, loss.value, targets, params, pairs, scratch
            )

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> np.ndarray:
        out, room = np.empty(-(-len(targets.labels) // BLOCK_ROWS)), np.empty((self._pool.size, BLOCK_ROWS))
        self._pool.run(measures.total_blocks, measure.value, parameter, targets, out, room, out[:0])
        return out

    def summer(self, measure: Measure, parameter: float, n_rows: int) -> Summer:
        room = np.empty(-(-n_rows // BLOCK_ROWS)), np.empty((self._pool.size, BLOCK_ROWS))
        run = partial(self._pool.run, measures.total_blocks, measure.value, parameter)
        return lambda targets, out: run(targets, *room, out)

    def linker(
        self,
        link: Link,
        shape: tuple[int, int],
        rows: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> Callable[[Array], Array]:
        cells = (
            np.arange(shape[1]) * shape[0] + np.asarray(classes, np.intp)
            if link == Link.OWN_CLASS
            else classes
        )
        return lambda scores: np.ascontiguousarray(
            self._link(link, scores if rows is None else scores.take(rows, axis=1), cells), np.float64
        )

    def _link(self, link: Link, scores: np.ndarray, own: Array) -> np.ndarray:
        """`own` is each row's class, or for OWN_CLASS the cell of its probability."""
        match link:
            case Link.IDENTITY:
                return scores
            case Link.SIGMOID:
                return _of_each(gradients.compute_sigmoids, scores)
            case Link.EXP:
                return _of_each(gradients.compute_exps, scores)
            case Link.EXP_MINUS_ONE:
                return self._link(Link.EXP, scores, own) - 1.0
            case Link.STEP:
                return scores > 0
            case Link.SORTED:
                return np.sort(scores, axis=0) if len(scores) > 1 else scores
            case Link.SOFTMAX:
                return self.probabilities(Loss.SOFTMAX, scores).T
            case Link.OWN_CLASS:
                return self.probabilities(Loss.SOFTMAX, scores).take(own)[None]
            case Link.WRONG_CLASS:
                return (scores.argmax(axis=0) != own)[None]

    def square_mean(self, total: np.ndarray, weight: float) -> None:
        mean = total[0] / weight
        total[0] = mean * mean

    def ranker(self, groups: Groups) -> Ranker:
        return CpuRanker(self._pool, groups)

    def probabilities(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        n_outputs, n_rows = scores.shape
        out = np.empty((n_rows, max(n_outputs, 2)))
        scratch = np.empty((self._pool.size, n_outputs + 2, min(n_rows, gradients.BLOCK_ROWS)))
        n_tasks = -(-n_rows // gradients.BLOCK_ROWS)
        self._pool.for_each(gradients.compute_probabilities, n_tasks, loss.value, scores, out, scratch)
        return out

    def log(self, values: np.ndarray) -> np.ndarray:
        return _of_each(gradients.compute_logs, values)
