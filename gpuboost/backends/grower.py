"""The level loop, which both backends run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import workspace
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import (
    CURSOR,
    N_STATS,
    Array,
    Level,
    Loss,
    Page,
    Rules,
    Targets,
    node_record,
    route_record,
)


class Problem(NamedTuple):
    """What to grow trees on."""

    loss: Loss
    pages: Sequence[Page]
    targets: Sequence[Targets]  # one for each page
    watched: Sequence[tuple[Page, Array]]  # other rows, with raw scores to keep up to date
    offsets: np.ndarray
    zero_bins: np.ndarray


class Grower:
    """Grows one tree per output and round, a level at a time."""

    def __init__(self, backend: Backend, problem: Problem, rules: Rules) -> None:
        self._backend, self._problem, self._max_depth = backend, problem, rules.max_depth
        n_outputs, max_bins = len(problem.targets[0].scores), int(np.diff(problem.offsets).max())
        self._stages = backend.stages(rules, problem.pages[0], (n_outputs, N_STATS), max_bins)
        stats_shape = (n_outputs, max(page.n_rows for page in problem.pages), N_STATS)
        self._sizes = workspace.choose_sizes(backend, stats_shape, int(problem.offsets[-1]), rules.max_depth)
        self._forest = workspace.new_forest(backend, self._sizes)
        self._rows = [workspace.new_rows(backend, self._sizes, page) for page in problem.pages]
        self._search = workspace.new_search(
            backend, self._sizes, problem.offsets, problem.zero_bins, self._stages.features_per_group
        )
        self._run_round: Callable[[], None] | None = None
        self._n_rounds = 0
        self._nodes = [np.empty(0, node_record(N_STATS))]
        self._routes = [np.empty(0, route_record())]
        self._n_collected = 0

    def grow_round(self) -> None:
        """Add a tree for each output, and update the scores of all pages."""
        # The first round runs directly, so that every kernel is loaded before a round is recorded.
        if self._n_rounds == 1 and self._sizes.is_fixed:
            self._run_round = self._stages.record(self._round)
        (self._run_round or self._round)()
        self._n_rounds += 1
        if self._n_rounds % self._sizes.unread_rounds == 0:
            self._collect_nodes()

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The node and route records of all rounds, on the host."""
        self._collect_nodes()
        self._run_round = None  # it may refer to this grower, which would keep the arrays alive
        return np.concatenate(self._nodes), np.concatenate(self._routes)

    def _round(self) -> None:
        stages, problem, sizes = self._stages, self._problem, self._sizes
        for page, targets, rows in zip(problem.pages, problem.targets, self._rows, strict=True):
            stages.compute_gradients(problem.loss, targets, rows)
            stages.count_magnitudes(page, rows, self._forest)
        stages.choose_scales(self._forest)
        for first_tree in range(0, sizes.n_outputs, sizes.trees_at_once):
            self._grow_trees(first_tree, min(sizes.trees_at_once, sizes.n_outputs - first_tree))
        for page, targets in zip(problem.pages, problem.targets, strict=True):
            stages.update_scores(page, targets.scores, self._forest)
        for page, scores in problem.watched:
            stages.update_scores(page, scores, self._forest)

    def _grow_trees(self, first_tree: int, n_trees: int) -> None:
        stages, pages = self._stages, self._problem.pages
        level = Level(0, first_tree, 0, n_trees, subtracts=False, keeps=False, has_all_rows=len(pages) == 1)
        stages.open_roots(self._forest, level)
        for page, rows in zip(pages, self._rows, strict=True):
            stages.sample_rows(page, rows, self._forest, level)

        for depth in range(self._max_depth):
            n_slots = n_trees << depth if self._sizes.is_fixed else self._make_room(depth)
            if n_slots == 0:
                break
            is_last = depth + 1 == self._max_depth
            keeps = not is_last and n_slots <= self._sizes.max_jobs
            level = Level(depth, first_tree, 0, n_slots, level.keeps, keeps, level.has_all_rows)
            for part in self._parts(level):
                self._split(part)
            if not is_last:
                for page, rows in zip(pages, self._rows, strict=True):
                    stages.partition(page, rows, self._forest, level)

    def _split(self, level: Level) -> None:
        pages = self._problem.pages
        for page, rows in zip(pages, self._rows, strict=True):
            self._stages.build_histograms(page, rows, self._forest, self._search, level)
        # The seam: `search.built` is complete and not yet scanned. Its sums are integers, so rows held
        # anywhere else can be added here, in any order, without changing the model.
        self._stages.split_nodes(pages[0], self._rows[0], self._forest, self._search, level)

    def _parts(self, level: Level) -> list[Level]:
        """`level`, cut into runs whose histograms fit in memory."""
        n_jobs = self._sizes.max_jobs
        if level.n_jobs <= n_jobs:
            return [level]
        return [
            level._replace(first_slot=first, n_slots=min(n_jobs, level.n_slots - first))
            for first in range(0, level.n_slots, n_jobs)
        ]

    def _make_room(self, depth: int) -> int:
        """Count the nodes at `depth`, and make room for their children and for the remaining roots."""
        backend = self._backend
        _, n_nodes, level_start, level_end = backend.download(self._forest.cursor, CURSOR).item()
        n_slots = int(level_end[depth % 2] - level_start[depth % 2])
        needed = n_nodes + 2 * n_slots + self._sizes.n_outputs
        self._forest = workspace.with_node_capacity(backend, self._forest, needed, N_STATS)
        self._rows = [workspace.with_level_capacity(backend, rows, n_slots) for rows in self._rows]
        self._search = workspace.with_job_capacity(backend, self._search, n_slots, self._sizes)
        return n_slots

    def _collect_nodes(self) -> None:
        """Move the finished nodes to the host, and let the next round start at node 0."""
        backend, forest = self._backend, self._forest
        cursor = backend.download(forest.cursor, CURSOR)
        n_nodes = int(cursor["n_nodes"][0])
        routes = backend.download(forest.routes[:n_nodes], self._routes[0].dtype)
        routes["left"] += self._n_collected
        self._routes.append(routes)
        self._nodes.append(backend.download(forest.nodes[:n_nodes], self._nodes[0].dtype))
        self._n_collected += n_nodes
        cursor["n_nodes"] = 0
        forest.cursor[...] = backend.upload(cursor)
