"""Launches the kernels that grow CART trees past their trunks, and finish them."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import Listing, Pruning, TreeBuffer
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import as_chunk
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.growing import Finder
from gpuboost.backends.keys import key_dtype
from gpuboost.backends.layout import Array
from gpuboost.backends.twigs import SMALL_NODE_ROWS, TWIG, Grove, Sample, Trunk, TwigRules, Wave

_ROWS_PER_THREAD = 8  # only the grid's size depends on it
_LEAF_SUMS_BYTES = 48  # of `LeafSums` in kernels/leaves.cu
_FEW_TWIGS = 512  # more would fill the device with a block for each


class Bench(NamedTuple):
    """The struct of that name in kernels/twigs.cuh."""

    weights: Array
    amounts: Array
    keys: Array
    order: Array
    on_left: Array
    on_right: Array
    length: int


class Leaves(NamedTuple):
    """The struct of that name in kernels/leaves.cu."""

    twigs: Array
    n_twigs: Array
    sums: Array
    arrivals: Array
    class_weights: Array


class CudaFinder(Finder):
    def __init__(self, gpu: Gpu, table: Array, rules: TwigRules, list_length: int) -> None:
        def layers(count: int, dtype: np.typing.DTypeLike) -> Array:
            return runtime.array_module().empty((count, list_length), dtype)

        self._gpu, self._table, self._rules = gpu, as_chunk(table, 0), rules
        self._bench = Bench(
            weights=layers(2, np.int64),
            amounts=layers(max(rules.n_targets, 2), np.int64),
            keys=layers(2, key_dtype(table.dtype)),
            order=layers(2, np.uint32),
            on_left=layers(1, np.float64),
            on_right=layers(1, np.float64),
            length=list_length,
        )
        self._variant = Variant(key_bytes=table.dtype.itemsize)
        self._no_twigs = runtime.array_module().empty((0, TWIG.itemsize), np.uint8)
        self._arrays: dict[Any, Array] = {}

    def _scratch(self, name: Any, length: int, dtype: np.typing.DTypeLike, *shape: int) -> Array:
        """Zeros at first. Trees of a fixed size allocate nothing after the first, so they can be recorded."""
        if name not in self._arrays or len(self._arrays[name]) < length:
            self._arrays[name] = runtime.array_module().zeros((length, *shape), dtype)
        return self._arrays[name][:length]

    def _twigs(self, turn: int, n_twigs: int) -> Array:
        """Two arrays take turns to hold a wave and its children."""
        return self._scratch(turn, n_twigs, np.uint8, TWIG.itemsize) if n_twigs else self._no_twigs

    def _launch(self, kernel: str, shape: Shape, sample: Sample, *arguments: Any) -> None:
        variant = self._variant._replace(bin_bytes=sample.columns.dtype.itemsize)
        self._gpu.launch(kernel, variant, shape, sample, self._rules, *arguments)

    def list_rows(self, sample: Sample, trunk: Trunk, grove: Grove) -> None:
        shape = self._gpu.shape_for(sample.n_rows // _ROWS_PER_THREAD + 1, len(sample.keys))
        self._launch("trunk.list_rows", shape, sample, trunk, grove)

    def grow_twigs(self, sample: Sample, trunk: Trunk, grove: Grove, max_waves: int | None) -> None:
        n_trees, rules = len(sample.keys), self._rules
        n_twigs = min(len(trunk.nodes), n_trees << min(rules.max_depth + 1, 31)) or n_trees
        twigs = self._twigs(0, n_twigs)
        counts = self._scratch("counts", (max_waves or 1) + 1, np.int32)
        shape = self._gpu.shape_for(n_twigs)
        self._launch("trunk.open_twigs", shape, sample, trunk, grove, n_trees, twigs, counts, len(counts))

        n_large = n_trees * (sample.n_rows // (SMALL_NODE_ROWS + 1))
        count, n_waves = counts[:1], 0
        while len(twigs):
            n_waves += 1
            n_children = 0 if n_waves == max_waves else 2 * min(len(twigs), n_large)
            children = self._twigs(n_waves % 2, n_children)
            tally = counts[n_waves:][:1] if max_waves else runtime.array_module().zeros(1, np.int32)
            shares_leaves = n_waves == 1 and len(trunk.nodes) > 0 and len(twigs) <= _FEW_TWIGS
            if shares_leaves:
                self._total_leaves(sample, grove, twigs, count)
            wave = Wave(twigs, count, children, tally, shares_leaves)
            for threads in (self._gpu.tuning.large_twig_threads, WARP) if n_large else (WARP,):
                # A block for each twig: they differ too much in size to be shared out in advance.
                shape = Shape((len(twigs),), threads, shared_bytes=8 * rules.n_values)
                self._launch("subtrees.grow_twigs", shape, sample, wave, self._table, grove, self._bench)
            twigs, count = children if max_waves else children[: int(tally.get()[0])], tally

    def _total_leaves(self, sample: Sample, grove: Grove, twigs: Array, n_twigs: Array) -> None:
        n_values = self._rules.n_values
        sums = self._scratch("leaf sums", len(twigs), np.uint8, _LEAF_SUMS_BYTES)
        arrivals = self._scratch("arrivals", len(twigs), np.int32)
        leaves = Leaves(
            twigs, n_twigs, sums, arrivals, self._scratch("classes", len(twigs), np.int64, n_values)
        )
        # One leaf may hold most rows, and blocks that are not needed return at once.
        (n_sharers, _), threads, _ = self._gpu.shape_for(sample.n_rows // 4, len(twigs) // 16 + 1)
        shape = Shape((n_sharers, len(twigs)), threads)
        self._launch("leaves.bound_leaves", shape, sample, leaves, grove)
        self._launch("leaves.total_leaves", shape._replace(shared_bytes=8 * n_values), sample, leaves, grove)

    def store_trees(self, grove: Grove, pruning: Pruning, listing: Listing, trees: TreeBuffer) -> None:
        gpu, n_trees = self._gpu, len(listing.entries)
        arguments = (grove, self._rules, pruning, listing, trees)
        shape = Shape((n_trees,), gpu.tuning.block_threads)
        gpu.launch("cart_trees.prune_trees", self._variant, shape, *arguments)
        gpu.launch("cart_trees.store_trees", self._variant, gpu.shape_for(listing.width, n_trees), *arguments)

    def find_leaves(self, table: Array, trees: TreeBuffer, leaves: Array) -> None:
        shape = self._gpu.shape_for(len(table))
        self._gpu.launch("cart_trees.find_leaves", self._variant, shape, as_chunk(table, 0), trees, leaves)
