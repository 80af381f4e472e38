"""Launches the kernels of kernels/gbdt.cu and kernels/line_search.cu, which explain these records."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.gbdt import GbdtLoss, GbdtStages, GbdtState, Ranked, ScoredRows
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, record

GBDT_ROUND = record(last_draw="u8", delta="f8", number="i8", arrivals="i4")

_ROWS_PER_THREAD = 8  # at least, where each block clears and flushes shared memory
_SHARED_BYTES = 2**15  # of such a block
_MOST_RESIDENT = 4  # blocks that the registers of a multiprocessor hold
_MOST_NODES_FOR_ONE_BLOCK = 64
# The bits of a radix select's digit, for up to this many nodes. At the first three limits the histograms fill
# shared memory, and at the last they take 8 MiB.
_DIGIT_BITS = {16: 8, 32: 7, 64: 6, 2**16: 4}
_FEWEST_DIGIT_BITS = 2


class LeafSums(NamedTuple):
    exponents: Array
    sums: Array


class RadixSelect(NamedTuple):
    histograms: Array
    prefixes: Array
    wanted: Array
    candidates: Array
    level: float
    ranked: int
    digit_bits: int
    shift: int
    settled_shift: int


class CudaGbdtStages(GbdtStages):
    def __init__(
        self, backend: Backend, gpu: Gpu, state: GbdtState, max_nodes: int, first_round: int
    ) -> None:
        self._gpu, self._state, self._max_nodes, rows = gpu, state, max_nodes, state.rows
        # More blocks than fit at once would leave part of the card idle in a last wave.
        shape, device = gpu.shape_for(rows.n_rows // _ROWS_PER_THREAD), gpu.properties
        n_resident = min(max(device.shared_bytes_per_multiprocessor // _SHARED_BYTES, 1), _MOST_RESIDENT)
        self._gathering = shape._replace(grid=(min(shape.grid[0], device.n_multiprocessors * n_resident),))
        first = np.zeros(1, GBDT_ROUND)
        first["number"] = first_round
        self._round = backend.upload(first)
        if state.params.loss >= GbdtLoss.HUBER:
            self._leaf_sums = LeafSums(*(backend.zeros((max_nodes,), kind) for kind in (np.int32, np.int64)))
        if rows.residuals.size or rows.bag.size:
            n_groups = max_nodes if rows.residuals.size else 1
            self._selection_room = (
                backend.zeros((max(n_groups << _digit_bits(n_groups), 1 << _digit_bits(1)),), np.int64),
                backend.zeros((n_groups,), np.uint64),
                backend.zeros((n_groups,), np.int64),
                backend.zeros((-(-rows.n_rows // WARP),), np.uint32),
            )

    def select(self, ranked: Ranked, level: float) -> None:
        n_groups = self._max_nodes if ranked == Ranked.RESIDUALS else 1
        bits, are_few = _digit_bits(n_groups), n_groups <= _MOST_NODES_FOR_ONE_BLOCK
        for settled_shift in range(64, 0, -bits):
            shifts = max(settled_shift - bits, 0), settled_shift
            selection = RadixSelect(*self._selection_room, level, ranked, bits, *shifts)
            self._launch("line_search.count_digits", self._gathering, self._round, selection, are_few)
            if not are_few:
                shape = self._gpu.shape_for(n_groups * WARP)
                self._launch("line_search.choose_leaf_digits", shape, self._round, selection)

    def begin_round(self) -> None:
        params, rows = self._state.params, self._state.rows
        shape = self._gpu.shape_for(rows.n_rows if params.loss == GbdtLoss.HUBER or rows.bag.size else 1)
        shape = shape._replace(grid=(max(shape.grid[0], params.n_outputs),))
        self._launch("gbdt.begin_gbdt_round", shape, self._round)

    def sum_leaves(self, output: int) -> None:
        for kernel in ("line_search.scale_leaves", "line_search.sum_leaves"):
            self._launch(kernel, self._gathering, self._round, self._leaf_sums, output)

    def add_steps(self, rows: ScoredRows, output: int) -> None:
        self._launch("gbdt.add_gbdt_steps", self._gpu.shape_for(rows.n_rows), rows, output)

    def compare(self, rows: ScoredRows, ends_round: bool) -> None:
        shape = self._gpu.shape_for(rows.chunk_totals.shape[1] * WARP)
        self._launch("gbdt.compare_scores", shape, rows, self._round, ends_round)

    def _launch(self, kernel: str, shape: Shape, *arguments: Any) -> None:
        self._gpu.launch(kernel, Variant(), shape, self._state, *arguments)


def _digit_bits(n_groups: int) -> int:
    return next((bits for most, bits in _DIGIT_BITS.items() if n_groups <= most), _FEWEST_DIGIT_BITS)
