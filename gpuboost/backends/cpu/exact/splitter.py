"""The exact splitter on the CPU: hands its compiled loops the scratch memory that they need."""

import numpy as np

from gpuboost.backends.cart_trees import CartTrees, Listing, Pruning
from gpuboost.backends.cpu.exact import cart_trees, ranks, simd, subtrees
from gpuboost.backends.cpu.exact.handoff import list_rows, open_subtrees
from gpuboost.backends.cpu.exact.impurity import Tally
from gpuboost.backends.cpu.keys import LANES, N_COUNTS, flatten
from gpuboost.backends.cpu.memory import aligned_zeros
from gpuboost.backends.cpu.runtime.compiler import specialised
from gpuboost.backends.cpu.runtime.threads import ThreadPool
from gpuboost.backends.exact import SUBTREE, ExactParams, HistLevels, NodeStore, Sample, Wave
from gpuboost.backends.growing import ExactSplitter
from gpuboost.backends.keys import missing_key

MIN_SHARED_ROWS = 2048  # a smaller subtree is not worth another wave
_TASKS_PER_THREAD = 8
_CELLS_PER_TASK = 2**18  # so that a thread's tasks take under a second, after which Ctrl-C is heard
_LEVELS = 16  # of a typical subtree
_REUSED_BYTES_PER_ROW, _MAX_REUSED_BYTES = 64, 31 * 2**20


class CpuExactSplitter(ExactSplitter):
    def __init__(self, pool: ThreadPool, table: np.ndarray, params: ExactParams, list_length: int) -> None:
        self._pool, self._table, self._params = pool, flatten(table), params
        self._own_table, self._walks = table, aligned_zeros((pool.size, cart_trees.WALK_ROWS), np.uint32)
        self._ranks = ranks.rank_table(table)
        n_tasks, task_rows = _TASKS_PER_THREAD * pool.size, 1 + _CELLS_PER_TASK // params.features_per_node
        self._limit = min(max(MIN_SHARED_ROWS, list_length // n_tasks), task_rows)
        self._rows_per_call = n_tasks * task_rows

        def per_worker(dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
            # Padded, so that no two workers write to one cache line.
            return aligned_zeros((pool.size, *shape[:-1], (shape[-1] // LANES + 2) * LANES), dtype)

        n_rows, n_values = len(table), params.n_values
        # glibc keeps freed memory up to the size of the largest block that it has freed. Without this one,
        # each round of boosting would hand its temporary arrays back to the system, and fault them in again.
        np.empty(min(_REUSED_BYTES_PER_ROW * n_rows, _MAX_REUSED_BYTES), np.uint8)
        tally = Tally(
            weights=per_worker(np.float64, 3 * n_rows),
            amounts=per_worker(np.float64, params.n_targets, 3 * n_rows),
            totals=per_worker(np.float64, n_values),
            left=per_worker(np.float64, n_values),
            present=per_worker(np.int32, n_values),
        )
        self._scratch = subtrees.Scratch(
            tally,
            keys=per_worker(self._table.bits.dtype, 2, n_rows),
            order=per_worker(np.uint32, 2, n_rows),
            counts=per_worker(np.int32, N_COUNTS),
            stack=per_worker(SUBTREE, subtrees.STACK_DEPTH),
            seats=per_worker(np.uint16, ranks.MAX_ROWS),
            lanes=simd.Lanes(
                features=per_worker(np.int64, simd.LANES),
                keys=per_worker(self._table.bits.dtype, simd.LANES * simd.MAX_ROWS),
                sums=aligned_zeros((pool.size, simd.N_PLANES, simd.LANES * simd.MAX_ROWS), np.int64),
            ),
        )

    def list_rows(self, sample: Sample, levels: HistLevels, store: NodeStore) -> None:
        self._weights, store.n_claimed[0] = sample.weights[0], 0
        pairs = levels.stats.reshape(len(levels.stats), 2 * sample.n_rows)
        by_class = self._params.n_values > 1
        self._pool.for_each(list_rows, 2 * len(sample.keys), sample, levels, pairs, store.lists[0], by_class)

    def grow_subtrees(
        self, sample: Sample, levels: HistLevels, store: NodeStore, max_waves: int | None
    ) -> None:
        """Reading a count costs nothing here, so there are as many waves as share the work well."""
        source = subtrees.Inputs(self._table, self._ranks, sample, self._params)
        pending = np.empty(levels.cursor[0]["n_nodes"] if len(levels.nodes) else len(sample.keys), SUBTREE)
        arguments = (sample, self._params, levels, store, pending)
        specialised(open_subtrees, arguments)(*arguments)
        while len(pending):
            children, n_children = np.empty(2 * len(pending), SUBTREE), np.zeros(1, np.int32)
            for run in self._in_runs(pending, store.list_length):
                wave = Wave(run, np.array([len(run)], np.int32), children, n_children)
                self._pool.for_each(
                    subtrees.grow_subtrees, len(run), wave, source, store, self._scratch, self._limit
                )
            pending = children[: n_children[0]]

    def store_trees(self, store: NodeStore, pruning: Pruning, listing: Listing, trees: CartTrees) -> None:
        self._batch = cart_trees.GrownTrees(
            store, self._params, pruning, listing, missing_key(self._table.bits.dtype)
        )
        self._pool.run(cart_trees.store_trees, self._batch, trees)

    def find_leaves(self, table: np.ndarray, trees: CartTrees, leaves: np.ndarray) -> None:
        store, listing = self._batch.store, self._batch.listing
        are_listed = table is self._own_table and len(listing.entries) == 1
        if are_listed:
            cart_trees.label_listed_rows(store, listing.entries[0, : listing.n_entries[0]], leaves)
        if not are_listed or store.nodes[0]["n_rows"] < len(table):
            flat, weights = (self._table, self._weights) if are_listed else (flatten(table), np.empty(0))
            nodes = trees.nodes[trees.starts[trees.n_trees[0] - 1] :]
            n_tasks = -(-len(table) // cart_trees.WALK_ROWS)
            self._pool.for_each(cart_trees.walk_rows, n_tasks, flat, nodes, weights, leaves, self._walks)

    def _in_runs(self, pending: np.ndarray, most_rows: int) -> list[np.ndarray]:
        if most_rows <= self._rows_per_call:
            return [pending]
        sizes = pending["end"] - pending["begin"]
        work = np.where(sizes > self._limit, np.minimum(sizes // _LEVELS, self._limit), sizes)
        return np.split(pending, np.flatnonzero(np.diff(np.cumsum(work) // self._rows_per_call)) + 1)
