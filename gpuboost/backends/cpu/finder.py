"""The finder over sorted rows on the CPU: hands its compiled loops the scratch memory that they need."""

import numpy as np

from gpuboost.backends.cart_trees import Listing, Pruning, TreeBuffer
from gpuboost.backends.cpu import abreast, cart_trees, ranks, subtrees
from gpuboost.backends.cpu.compiler import specialised
from gpuboost.backends.cpu.impurity import Tally
from gpuboost.backends.cpu.keys import LANES, N_COUNTS, flatten
from gpuboost.backends.cpu.memory import aligned_zeros
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.cpu.trunk import list_rows, open_twigs
from gpuboost.backends.growing import Finder
from gpuboost.backends.keys import missing_key
from gpuboost.backends.twigs import TWIG, Grove, Sample, Trunk, TwigRules, Wave

MIN_SHARED_ROWS = 2048  # a smaller subtree is not worth another wave
_TASKS_PER_THREAD = 8
_CELLS_PER_TASK = 2**18  # so that a thread's tasks take under a second, after which Ctrl-C is heard
_LEVELS = 16  # of a typical subtree
_REUSED_BYTES_PER_ROW, _MAX_REUSED_BYTES = 64, 31 * 2**20


class CpuFinder(Finder):
    def __init__(self, team: Team, table: np.ndarray, rules: TwigRules, list_length: int) -> None:
        self._team, self._table, self._rules = team, flatten(table), rules
        self._own_table, self._walks = table, aligned_zeros((team.size, cart_trees.WALK_ROWS), np.uint32)
        self._ranks = ranks.rank_table(table)
        n_tasks, task_rows = _TASKS_PER_THREAD * team.size, 1 + _CELLS_PER_TASK // rules.features_per_node
        self._limit = min(max(MIN_SHARED_ROWS, list_length // n_tasks), task_rows)
        self._rows_per_call = n_tasks * task_rows

        def per_worker(dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
            # Padded, so that no two workers write to one cache line.
            return aligned_zeros((team.size, *shape[:-1], (shape[-1] // LANES + 2) * LANES), dtype)

        n_rows, n_values = len(table), rules.n_values
        # glibc keeps freed memory up to the size of the largest block that it has freed. Without this one,
        # each round of boosting would hand its temporary arrays back to the system, and fault them in again.
        np.empty(min(_REUSED_BYTES_PER_ROW * n_rows, _MAX_REUSED_BYTES), np.uint8)
        tally = Tally(
            weights=per_worker(np.float64, 3 * n_rows),
            amounts=per_worker(np.float64, rules.n_targets, 3 * n_rows),
            totals=per_worker(np.float64, n_values),
            left=per_worker(np.float64, n_values),
            present=per_worker(np.int32, n_values),
        )
        self._benches = subtrees.Bench(
            tally,
            keys=per_worker(self._table.bits.dtype, 2, n_rows),
            order=per_worker(np.uint32, 2, n_rows),
            counts=per_worker(np.int32, N_COUNTS),
            stack=per_worker(TWIG, subtrees.STACK_TWIGS),
            seats=per_worker(np.uint16, ranks.MAX_ROWS),
            lanes=abreast.Lanes(
                features=per_worker(np.int64, abreast.LANES),
                keys=per_worker(self._table.bits.dtype, abreast.LANES * abreast.MAX_ROWS),
                sums=aligned_zeros((team.size, abreast.N_PLANES, abreast.LANES * abreast.MAX_ROWS), np.int64),
            ),
        )

    def list_rows(self, sample: Sample, trunk: Trunk, grove: Grove) -> None:
        self._weights, grove.n_claimed[0] = sample.weights[0], 0
        pairs = trunk.stats.reshape(len(trunk.stats), 2 * sample.n_rows)
        by_class = self._rules.n_values > 1
        self._team.for_each(list_rows, 2 * len(sample.keys), sample, trunk, pairs, grove.lists[0], by_class)

    def grow_twigs(self, sample: Sample, trunk: Trunk, grove: Grove, max_waves: int | None) -> None:
        """Reading a count costs nothing here, so there are as many waves as share the work well."""
        source = subtrees.Source(self._table, self._ranks, sample, self._rules)
        twigs = np.empty(trunk.cursor[0]["n_nodes"] if len(trunk.nodes) else len(sample.keys), TWIG)
        arguments = (sample, self._rules, trunk, grove, twigs)
        specialised(open_twigs, arguments)(*arguments)
        while len(twigs):
            children, n_children = np.empty(2 * len(twigs), TWIG), np.zeros(1, np.int32)
            for run in self._in_runs(twigs, grove.list_length):
                wave = Wave(run, np.array([len(run)], np.int32), children, n_children)
                self._team.for_each(
                    subtrees.grow_twigs, len(run), wave, source, grove, self._benches, self._limit
                )
            twigs = children[: n_children[0]]

    def store_trees(self, grove: Grove, pruning: Pruning, listing: Listing, trees: TreeBuffer) -> None:
        self._batch = cart_trees.Batch(
            grove, self._rules, pruning, listing, missing_key(self._table.bits.dtype)
        )
        self._team.run(cart_trees.store_trees, self._batch, trees)

    def find_leaves(self, table: np.ndarray, trees: TreeBuffer, leaves: np.ndarray) -> None:
        grove, listing = self._batch.grove, self._batch.listing
        are_listed = table is self._own_table and len(listing.entries) == 1
        if are_listed:
            cart_trees.label_listed_rows(grove, listing.entries[0, : listing.n_entries[0]], leaves)
        if not are_listed or grove.nodes[0]["n_rows"] < len(table):
            flat, weights = (self._table, self._weights) if are_listed else (flatten(table), np.empty(0))
            nodes = trees.nodes[trees.starts[trees.n_trees[0] - 1] :]
            n_tasks = -(-len(table) // cart_trees.WALK_ROWS)
            self._team.for_each(cart_trees.walk_rows, n_tasks, flat, nodes, weights, leaves, self._walks)

    def _in_runs(self, twigs: np.ndarray, most_rows: int) -> list[np.ndarray]:
        if most_rows <= self._rows_per_call:
            return [twigs]
        sizes = twigs["end"] - twigs["begin"]
        work = np.where(sizes > self._limit, np.minimum(sizes // _LEVELS, self._limit), sizes)
        return np.split(twigs, np.flatnonzero(np.diff(np.cumsum(work) // self._rows_per_call)) + 1)
