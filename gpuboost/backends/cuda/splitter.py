"""Launches the kernels that grow CART trees below the histogram levels, and finish them."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import CartTrees, Listing, Pruning
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import as_chunk
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.exact import SMALL_NODE_ROWS, SUBTREE, ExactParams, HistLevels, NodeStore, Sample, Wave
from gpuboost.backends.growing import ExactSplitter
from gpuboost.backends.keys import key_dtype
from gpuboost.backends.layout import Array

_ROWS_PER_THREAD = 8  # only the grid's size depends on it
_LEAF_SUMS_BYTES = 48  # of `LeafSums` in kernels/leaves.cu
_FEW_SUBTREES = 512  # more would fill the device with a block for each


class Scratch(NamedTuple):
    """The struct of that name in kernels/exact.cuh."""

    weights: Array
    amounts: Array
    keys: Array
    order: Array
    on_left: Array
    on_right: Array
    length: int


class Leaves(NamedTuple):
    """The struct of that name in kernels/leaves.cu."""

    subtrees: Array
    n_subtrees: Array
    sums: Array
    arrivals: Array
    class_weights: Array


class CudaExactSplitter(ExactSplitter):
    def __init__(self, gpu: Gpu, table: Array, params: ExactParams, list_length: int) -> None:
        def layers(count: int, dtype: np.typing.DTypeLike) -> Array:
            return runtime.array_module().empty((count, list_length), dtype)

        self._gpu, self._table, self._params = gpu, as_chunk(table, 0), params
        self._scratch = Scratch(
            weights=layers(2, np.int64),
            amounts=layers(max(params.n_targets, 2), np.int64),
            keys=layers(2, key_dtype(table.dtype)),
            order=layers(2, np.uint32),
            on_left=layers(1, np.float64),
            on_right=layers(1, np.float64),
            length=list_length,
        )
        self._variant = Variant(key_bytes=table.dtype.itemsize)
        self._no_subtrees = runtime.array_module().empty((0, SUBTREE.itemsize), np.uint8)
        self._arrays: dict[Any, Array] = {}

    def _room(self, name: Any, length: int, dtype: np.typing.DTypeLike, *shape: int) -> Array:
        """Zeros at first. Trees of a fixed size allocate nothing after the first, so they can be recorded."""
        if name not in self._arrays or len(self._arrays[name]) < length:
            self._arrays[name] = runtime.array_module().zeros((length, *shape), dtype)
        return self._arrays[name][:length]

    def _subtrees(self, turn: int, n_subtrees: int) -> Array:
        """Two arrays take turns to hold a wave and its children."""
        return self._room(turn, n_subtrees, np.uint8, SUBTREE.itemsize) if n_subtrees else self._no_subtrees

    def _launch(self, kernel: str, shape: Shape, sample: Sample, *arguments: Any) -> None:
        variant = self._variant._replace(bin_bytes=sample.columns.dtype.itemsize)
        self._gpu.launch(kernel, variant, shape, sample, self._params, *arguments)

    def list_rows(self, sample: Sample, levels: HistLevels, store: NodeStore) -> None:
        shape = self._gpu.shape_for(sample.n_rows // _ROWS_PER_THREAD + 1, len(sample.keys))
        self._launch("handoff.list_rows", shape, sample, levels, store)

    def grow_subtrees(
        self, sample: Sample, levels: HistLevels, store: NodeStore, max_waves: int | None
    ) -> None:
        n_trees, params = len(sample.keys), self._params
        n_subtrees = min(len(levels.nodes), n_trees << min(params.max_depth + 1, 31)) or n_trees
        subtrees = self._subtrees(0, n_subtrees)
        counts = self._room("counts", (max_waves or 1) + 1, np.int32)
        shape = self._gpu.shape_for(n_subtrees)
        self._launch(
            "handoff.open_subtrees", shape, sample, levels, store, n_trees, subtrees, counts, len(counts)
        )

        n_large = n_trees * (sample.n_rows // (SMALL_NODE_ROWS + 1))
        count, n_waves = counts[:1], 0
        while len(subtrees):
            n_waves += 1
            n_children = 0 if n_waves == max_waves else 2 * min(len(subtrees), n_large)
            children = self._subtrees(n_waves % 2, n_children)
            tally = counts[n_waves:][:1] if max_waves else runtime.array_module().zeros(1, np.int32)
            shares_leaves = n_waves == 1 and len(levels.nodes) > 0 and len(subtrees) <= _FEW_SUBTREES
            if shares_leaves:
                self._total_leaves(sample, store, subtrees, count)
            wave = Wave(subtrees, count, children, tally, shares_leaves)
            for threads in (self._gpu.tuning.large_subtree_threads, WARP) if n_large else (WARP,):
                # A block for each subtree: they differ too much in size to be shared out in advance.
                shape = Shape((len(subtrees),), threads, shared_bytes=8 * params.n_values)
                self._launch("subtrees.grow_subtrees", shape, sample, wave, self._table, store, self._scratch)
            subtrees, count = children if max_waves else children[: int(tally.get()[0])], tally

    def _total_leaves(self, sample: Sample, store: NodeStore, subtrees: Array, n_subtrees: Array) -> None:
        n_values = self._params.n_values
        sums = self._room("leaf sums", len(subtrees), np.uint8, _LEAF_SUMS_BYTES)
        arrivals = self._room("arrivals", len(subtrees), np.int32)
        leaves = Leaves(
            subtrees, n_subtrees, sums, arrivals, self._room("classes", len(subtrees), np.int64, n_values)
        )
        # One leaf may hold most rows, and blocks that are not needed return at once.
        (n_sharers, _), threads, _ = self._gpu.shape_for(sample.n_rows // 4, len(subtrees) // 16 + 1)
        shape = Shape((n_sharers, len(subtrees)), threads)
        self._launch("leaves.bound_leaves", shape, sample, leaves, store)
        self._launch("leaves.total_leaves", shape._replace(shared_bytes=8 * n_values), sample, leaves, store)

    def store_trees(self, store: NodeStore, pruning: Pruning, listing: Listing, trees: CartTrees) -> None:
        gpu, n_trees = self._gpu, len(listing.entries)
        arguments = (store, self._params, pruning, listing, trees)
        shape = Shape((n_trees,), gpu.tuning.block_threads)
        gpu.launch("cart_trees.prune_trees", self._variant, shape, *arguments)
        gpu.launch("cart_trees.store_trees", self._variant, gpu.shape_for(listing.width, n_trees), *arguments)

    def find_leaves(self, table: Array, trees: CartTrees, leaves: Array) -> None:
        shape = self._gpu.shape_for(len(table))
        self._gpu.launch("cart_trees.find_leaves", self._variant, shape, as_chunk(table, 0), trees, leaves)
