"""A round of second-order boosting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import workspace
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Array, Loss, Page, Rules, Targets
from gpuboost.backends.levels import LevelLoop


class Problem(NamedTuple):
    """What to grow trees on."""

    loss: Loss
    pages: Sequence[Page]
    targets: Sequence[Targets]  # one for each page
    watched: Sequence[tuple[Page, Array]]  # other rows, with raw scores to keep up to date
    offsets: np.ndarray
    zero_bins: np.ndarray


class Grower:
    """Grows one tree per output and round."""

    def __init__(self, backend: Backend, problem: Problem, rules: Rules) -> None:
        stats_shape = (len(problem.targets[0].scores), max(page.n_rows for page in problem.pages), N_STATS)
        sizes = workspace.choose_sizes(backend, stats_shape, int(problem.offsets[-1]), rules.max_depth)
        self._loop = LevelLoop(backend, problem.pages, problem.offsets, problem.zero_bins, rules, sizes)
        self._problem = problem
        self._replay: Callable[[], None] | None = None
        self._n_rounds = 0
        self._taken: list[tuple[np.ndarray, np.ndarray]] = []

    def grow_round(self) -> None:
        """Add a tree for each output, and update the scores of all pages."""
        # The first round runs directly, so that every kernel is loaded before a round is recorded.
        if self._n_rounds == 1 and self._loop.sizes.is_fixed:
            self._replay = self._loop.stages.record(self._round)
        (self._replay or self._round)()
        self._n_rounds += 1
        if self._n_rounds % self._loop.sizes.unread_rounds == 0:
            self._taken.append(self._loop.take_nodes())

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The node and route records of all rounds, on the host."""
        self._replay = None  # it may refer to this grower, which would keep the arrays alive
        nodes, routes = zip(*self._taken, self._loop.take_nodes(), strict=True)
        n_before = 0
        for part in routes:
            part["left"] += n_before
            n_before += len(part)
        return np.concatenate(nodes), np.concatenate(routes)

    def _round(self) -> None:
        loop, problem = self._loop, self._problem
        stages, n_outputs, trees_at_once = loop.stages, loop.sizes.n_outputs, loop.sizes.trees_at_once
        for targets, rows in zip(problem.targets, loop.rows, strict=True):
            stages.compute_gradients(problem.loss, targets, rows)
        loop.choose_scales()
        for first_tree in range(0, n_outputs, trees_at_once):
            roots = loop.open_roots(first_tree, min(trees_at_once, n_outputs - first_tree))
            for page, rows in zip(problem.pages, loop.rows, strict=True):
                stages.sample_rows(page, rows, loop.forest, roots)
            loop.grow(roots)
        for page, targets in zip(problem.pages, problem.targets, strict=True):
            stages.update_scores(page, targets.scores, loop.forest)
        for page, scores in problem.watched:
            stages.update_scores(page, scores, loop.forest)
