"""A round of second-order boosting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import workspace
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import N_STATS, Array, Columns, GrowParams, Page
from gpuboost.backends.levels import Grown, LevelLoop, Restriction
from gpuboost.backends.paging import Pages


class Problem(NamedTuple):
    """What to grow trees on."""

    pages: Pages  # a `SparsePage` must be the only one
    n_outputs: int
    scored: Sequence[tuple[Pages, Array]]  # any rows, with raw scores to keep up to date
    columns: Columns
    first_round: int = 0  # the rounds that came before, which the random draws depend on
    restriction: Restriction | None = None


class Grower:
    """Grows one tree per output and round."""

    def __init__(self, backend: Backend, problem: Problem, params: GrowParams) -> None:
        pages = problem.pages
        stats_shape = (problem.n_outputs, pages.n_rows, N_STATS)
        binned = problem.columns if isinstance(pages.outlines[0], Page) else None
        self._has_stored = pages.is_stored or any(each.is_stored for each, _ in problem.scored)
        are_whole = pages.has_all_rows and all(len(each.outlines) == 1 for each, _ in problem.scored)
        asks_host = binned is None or problem.restriction is not None or self._has_stored or not are_whole
        stages = backend.stages(params, pages.outlines[0], problem.columns, N_STATS)
        is_trimmed = params.max_leaves.bit_length() <= params.max_depth
        max_leaves = params.max_leaves if is_trimmed and stages.can_finish_trees and not asks_host else 0
        sizes = workspace.choose_sizes(
            backend,
            stats_shape,
            binned,
            params.max_depth,
            asks_host=asks_host,
            comm=pages.comm,
            max_leaves=max_leaves,
        )
        self._loop = LevelLoop(backend, pages, problem.columns, params, sizes, problem.restriction, stages)
        self._loop.skip_rounds(problem.first_round)
        self._backend, self._problem = backend, problem
        # The gradients and hessians that the next round reads.
        self.stats = (
            self._loop.rows[0].stats if len(pages.outlines) == 1 else backend.zeros(stats_shape, np.float32)
        )
        self._replay: Callable[[], None] | None = None
        self._has_run, self._n_unread, self._deepest = False, 0, 0
        self._taken: list[Grown] = []

    def set_learning_rate(self, learning_rate: float) -> None:
        stages = self._loop.stages
        if learning_rate != stages.params.learning_rate:
            stages.params = stages.params._replace(learning_rate=learning_rate)
            self._replay, self._has_run = None, False

    def grow_round(self) -> None:
        """Add a tree for each output, and update the scores."""
        # The first round runs directly, so that every kernel is loaded before a round is recorded.
        if self._has_run and self._replay is None and self._loop.sizes.is_fixed:
            self._replay = self._loop.stages.record(self._round)
        (self._replay or self._round)()
        self._has_run, self._n_unread = True, self._n_unread + 1
        if self._n_unread == self._loop.sizes.unread_rounds:
            self._read_nodes()

    def take_nodes(self) -> Grown:
        """The nodes of the rounds since the last call."""
        if self._n_unread or not self._taken:
            self._read_nodes()
        taken, self._taken, n_before = self._taken, [], 0
        for part in taken:
            part.routes["left"] += n_before
            n_before += len(part.routes)
        return Grown._make(map(np.concatenate, zip(*taken, strict=True)))

    def _read_nodes(self) -> None:
        self._taken.append(self._loop.take_nodes())
        if self._loop.sizes.finishes_trees and self._n_unread:
            self._expect_depth(int(self._taken[-1].nodes["depth"].max()))
        self._n_unread = 0

    def _expect_depth(self, depth: int) -> None:
        """Launch the levels of the deepest tree so far: down to its leaves, and to the children they lost."""
        self._deepest = max(self._deepest, depth)
        if self._loop.n_expected_levels != self._deepest + 2:
            self._loop.n_expected_levels, self._replay = self._deepest + 2, None

    def _round(self) -> None:
        loop, problem = self._loop, self._problem
        n_outputs, trees_at_once = loop.sizes.n_outputs, loop.sizes.trees_at_once
        for span, rows in zip(problem.pages.spans, loop.rows, strict=True):
            if rows.stats is not self.stats:
                rows.stats[...] = self.stats[:, span]
        for first_tree in range(0, n_outputs, trees_at_once):
            loop.grow(loop.start_trees(first_tree, min(trees_at_once, n_outputs - first_tree)))
        features = loop.features_of() if self._has_stored else None
        for pages, scores in problem.scored:
            self._update_scores(pages, scores, features)

    def _update_scores(self, pages: Pages, scores: Array, features: np.ndarray | None) -> None:
        for page, span in zip(pages.visit(self._backend, features), pages.spans, strict=True):
            own = scores[:, span]
            adjacent = own if own.flags.c_contiguous else own.copy()
            self._loop.stages.update_scores(page, adjacent, self._loop.buffer)
            if adjacent is not own:
                own[...] = adjacent
