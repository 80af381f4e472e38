"""Gradients, links and metrics, on the CPU."""

import numpy as np

from gpuboost.backends.cpu import (
    gradients,
    losses,
    measures,
    ranking,
)
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.measures import BLOCK_ROWS, Measure
from gpuboost.backends.objectives import Objectives
from gpuboost.backends.ranking import Contest, Groups, Standings


class CpuObjectives(Objectives):
    _team: Team

    def compute_gradients(self, loss: Loss, targets: Targets, stats: np.ndarray, knobs: Array = None) -> None:
        scratch = np.empty((self._team.size, len(stats) + 2, min(stats.shape[1], gradients.BLOCK_ROWS)))
        pairs = stats.reshape(len(stats), -1)
        if loss <= Loss.SOFTMAX:
            self._team.run(gradients.compute_gradients, loss.value, targets, pairs, scratch)
        else:
            self._team.run(losses.compute_gradients, loss.value, targets, knobs, pairs, scratch)

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> np.ndarray:
        out, room = np.empty(-(-len(targets.labels) // BLOCK_ROWS)), np.empty((self._team.size, BLOCK_ROWS))
        self._team.run(measures.total_blocks, measure.value, parameter, targets, out, room)
        return out

    def rank_rows(self, groups: Groups, scores: np.ndarray) -> np.ndarray:
        return ranking.rank_rows(self._team, groups, scores)

    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        self._team.run(ranking.pair_gradients, contest, standings, scores, np.uint64(key), stats)

    def count_wins(self, groups: Groups, scores: np.ndarray) -> np.ndarray:
        out = np.empty_like(scores)
        self._team.run(ranking.count_wins, groups, scores, out)
        return out

    def sigmoid(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_sigmoids(values, out)
        return out

    def probabilities(self, loss: Loss, scores: np.ndarray) -> np.ndarray:
        n_outputs, n_rows = scores.shape
        out = np.empty((n_rows, max(n_outputs, 2)))
        scratch = np.empty((self._team.size, n_outputs + 2, min(n_rows, gradients.BLOCK_ROWS)))
        self._team.run(gradients.compute_probabilities, loss.value, scores, out, scratch)
        return out

    def log(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_logs(values, out)
        return out

    def exp(self, values: np.ndarray) -> np.ndarray:
        out = np.empty_like(values)
        gradients.compute_exps(values, out)
        return out
