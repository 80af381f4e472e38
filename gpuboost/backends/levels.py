"""The level loop, which both backends run for every family of models."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends import workspace
from gpuboost.backends.arrays import to_host
from gpuboost.backends.growing import Stages
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import (
    CURSOR,
    N_STATS,
    Array,
    Columns,
    GrowParams,
    Level,
    node_record,
    route_record,
)
from gpuboost.backends.paging import Pages

# From a level's node records and their parents' features (none at depth 0), the level's `Search.allowed`.
Restriction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Grown(NamedTuple):
    """The arrays of a `TreeBuffer`, on the host."""

    nodes: np.ndarray
    routes: np.ndarray
    sets: np.ndarray


class LevelLoop:
    """Grows trees a level at a time, and holds the arrays for that."""

    def __init__(
        self,
        backend: Backend,
        pages: Pages,
        columns: Columns,
        params: GrowParams,
        sizes: workspace.Sizes,
        restriction: Restriction | None = None,
        stages: Stages | None = None,
    ) -> None:
        self._backend, self._pages, self.sizes = backend, pages, sizes
        self._n_levels, self._restriction = count_levels(params), restriction
        self.stages = stages or backend.stages(params, pages.outlines[0], columns, N_STATS)
        self.buffer = workspace.new_buffer(backend, sizes)
        self.rows = [workspace.new_rows(backend, sizes, page) for page in pages.outlines]
        self._search = workspace.new_search(backend, sizes, columns, self.stages.n_groups)
        # Workers must agree on which histograms they build, whatever their devices.
        self._subtracts = self.stages.subtraction_pays or pages.comm.size > 1
        # `finish_trees` grows any further levels, more slowly. So this is a guess that cannot change a tree.
        self.n_expected_levels = guess_levels(params.max_leaves) if sizes.finishes_trees else self._n_levels
        self._level_nodes = slice(0)  # unless `sizes.is_fixed`

    def skip_rounds(self, n_rounds: int) -> None:
        cursor = np.zeros(1, CURSOR)
        cursor["n_rounds"] = n_rounds
        self.buffer.cursor[...] = self._backend.upload(cursor)

    def choose_scales(self) -> None:
        """Begin a round, once the statistics of all pages are filled in."""
        for page, rows in zip(self._pages.outlines, self.rows, strict=True):
            self.stages.count_magnitudes(page, rows, self.buffer)
        self._add_up(self.buffer.magnitudes)
        self.stages.choose_scales(self.buffer)

    def open_roots(self, first_tree: int, n_trees: int) -> Level:
        """The roots of CART trees start again at node 0. Others follow the nodes that have not been taken."""
        roots = self._roots(first_tree, n_trees)
        self.stages.open_roots(self.buffer, roots)
        return roots

    def start_trees(self, first_tree: int, n_trees: int) -> Level:
        """Open roots, and sample their rows. The first tree begins a round, as `choose_scales` does."""
        roots, pages = self._roots(first_tree, n_trees), self._pages.outlines
        if roots.has_all_rows and self.stages.start_trees(pages[0], self.rows[0], self.buffer, roots):
            return roots
        if first_tree == 0:
            self.choose_scales()
        self.stages.open_roots(self.buffer, roots)
        for page, rows in zip(pages, self.rows, strict=True):
            self.stages.sample_rows(page, rows, self.buffer, roots)
        return roots

    def grow(self, roots: Level) -> None:
        """Grow the trees of `roots`, whose rows have been listed."""
        level, params = roots, self.stages.params
        for depth in range(min(self.n_expected_levels, self._n_levels)):
            if self.sizes.is_fixed:
                n_slots = roots.n_slots * min(1 << depth, self.sizes.max_width)
            else:
                n_slots = self._make_room(depth, level)
            if n_slots == 0:
                break
            is_last = depth + 1 == self._n_levels
            keeps = not is_last and n_slots <= self.sizes.max_jobs and self._subtracts
            level = Level(depth, roots.first_tree, 0, n_slots, level.keeps, keeps, level.has_all_rows)
            for part in self._parts(level):
                self._split(part)
            if params.max_leaves and 2 << depth > params.max_leaves:
                self.stages.trim_trees(self.buffer, roots, by_gain=False)
            if not is_last:
                self._partition(level)
        if self.sizes.finishes_trees:
            n_slots = roots.n_slots * self.sizes.max_width
            rest = level._replace(depth=level.depth + 1, n_slots=n_slots, subtracts=True)
            self.stages.finish_trees(
                self._pages.outlines[0], self.rows[0], self.buffer, self._search, roots, rest
            )
        if params.prune_gain:
            self.stages.trim_trees(self.buffer, roots, by_gain=True)

    def take_nodes(self) -> Grown:
        """Move the nodes to the host. The next trees start again at node 0."""
        backend, buffer = self._backend, self.buffer
        cursor = backend.download(buffer.cursor, CURSOR)
        n_nodes = int(cursor["n_nodes"][0])
        nodes = backend.download(buffer.nodes[:n_nodes], node_record(N_STATS))
        routes = backend.download(buffer.routes[:n_nodes], route_record())
        sets = (
            backend.download(buffer.sets[:n_nodes]) if buffer.set_words else np.empty((n_nodes, 0), np.uint32)
        )
        cursor["n_nodes"] = 0
        buffer.cursor[...] = backend.upload(cursor)
        return Grown(nodes, routes, sets)

    def features_of(self, nodes: slice | None = None) -> np.ndarray:
        """Those that some nodes read; by default all the nodes that have not been taken."""
        backend = self._backend
        nodes = nodes or slice(backend.download(self.buffer.cursor, CURSOR)["n_nodes"].item())
        return np.unique(backend.download(self.buffer.routes[nodes], route_record())["feature"])

    def _roots(self, first_tree: int, n_trees: int) -> Level:
        has_all_rows = self._pages.has_all_rows
        return Level(0, first_tree, 0, n_trees, subtracts=False, keeps=False, has_all_rows=has_all_rows)

    def _split(self, level: Level) -> None:
        pages, search = self._pages, self._search
        for page, rows in zip(pages.visit(self._backend), self.rows, strict=True):
            self.stages.build_histograms(page, rows, self.buffer, search, level)
        # Here `search.built` is complete and not yet scanned. Its sums are integers, so rows held
        # anywhere else can be added here, in any order, without changing the model.
        self._add_up(search.built[: level.n_jobs])
        self.stages.split_nodes(pages.outlines[0], self.rows[0], self.buffer, search, level)
        if pages.comm.size > 1:  # another kind of device may have built features that this one left out
            search.built[: level.n_jobs] = 0

    def _partition(self, level: Level) -> None:
        backend, pages = self._backend, self._pages
        features = self.features_of(self._level_nodes) if pages.is_stored else None
        for page, rows in zip(pages.visit(backend, features), self.rows, strict=True):
            self.stages.partition(page, rows, self.buffer, level)
        if pages.comm.size > 1:
            self._compare_siblings()

    def _compare_siblings(self) -> None:
        """Workers must build the same one of two siblings. Hessians, unlike row counts, are known to all."""
        backend, first = self._backend, self._level_nodes.start
        end = backend.download(self.buffer.cursor, CURSOR)["n_nodes"].item()
        nodes = backend.download(self.buffer.nodes[first:end], node_record(N_STATS))
        children = nodes[self._level_nodes.stop - first :]
        hessians = children["sums"][:, 1]
        nodes["left_surplus"][children["parent"][::2] - first] = hessians[::2] > hessians[1::2]
        self.buffer.nodes[first:end] = backend.upload(nodes)

    def _add_up(self, sums: Array) -> None:
        if (comm := self._pages.comm).size > 1:
            sums[...] = self._backend.upload(comm.allreduce(to_host(sums)))  # on the CPU, all in place

    def _parts(self, level: Level) -> list[Level]:
        """`level`, cut into runs whose histograms fit in memory."""
        n_jobs = self.sizes.max_jobs
        if level.n_jobs <= n_jobs:
            return [level]
        return [
            level._replace(first_slot=first, n_slots=min(n_jobs, level.n_slots - first))
            for first in range(0, level.n_slots, n_jobs)
        ]

    def _make_room(self, depth: int, above: Level) -> int:
        """Count the nodes at `depth`, and make room for their children and for the remaining roots."""
        backend = self._backend
        _, n_nodes, level_start, level_end = backend.download(self.buffer.cursor, CURSOR).item()
        self._level_nodes = slice(int(level_start[depth % 2]), int(level_end[depth % 2]))
        n_slots = self._level_nodes.stop - self._level_nodes.start
        needed = n_nodes + 2 * n_slots + self.sizes.n_outputs
        self.buffer = workspace.with_node_capacity(backend, self.buffer, needed, N_STATS)
        self.rows = [workspace.with_level_capacity(backend, rows, 2 * n_slots) for rows in self.rows]
        self._search = workspace.with_job_capacity(backend, self._search, n_slots, self.sizes, above)
        if self._restriction and n_slots:
            self._restrict(self._restriction, depth, level_start, level_end)
        return n_slots

    def _restrict(self, restriction: Restriction, depth: int, starts: np.ndarray, ends: np.ndarray) -> None:
        backend, above = self._backend, 1 - depth % 2
        nodes = backend.download(self.buffer.nodes[self._level_nodes], node_record(N_STATS))
        parent_features = np.empty(0, np.int32)
        if depth:
            parents = backend.download(self.buffer.routes[starts[above] : ends[above]], route_record())
            parent_features = parents["feature"][nodes["parent_slot"]]
        self._search = self._search._replace(allowed=backend.upload(restriction(nodes, parent_features)))


def count_levels(params: GrowParams) -> int:
    """The leaves of CART trees get a level of their own, which finds their rows."""
    return params.max_depth + params.is_cart


def guess_levels(max_leaves: int) -> int:
    """For the first trees: twice as many as a balanced one has."""
    return 2 * max_leaves.bit_length()
