"""Launches the kernels of kernels/adaboost.cu."""

from typing import Any

import numpy as np

from gpuboost.backends.adaboost import AdaBoostStages, AdaBoostState, RowLoss
from gpuboost.backends.cart_trees import CartTrees
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, record

ADABOOST_ROUND = record(
    largest_error="i8",
    largest_term="i8",
    sum="i8",
    number="i8",
    tree_weight="f8",
    right_factor="f8",
    wrong_factor="f8",
    total_weight="f8",
    chance_scale="f8",
    arrivals="i4",
)
_ROWS_PER_THREAD = 4  # at least, since each block ends with a reduction and an atomic


def add_draws(gpu: Gpu, keys: Array, n_draws: int, ends: Array, counts: Array) -> None:
    shape = gpu.shape_for(n_draws, len(keys))
    gpu.launch("sampling.count_draws", Variant(), shape, keys, n_draws, ends, counts, counts.shape[1])


class CudaAdaBoostStages(AdaBoostStages):
    def __init__(self, backend: Backend, gpu: Gpu, state: AdaBoostState) -> None:
        self._gpu, self._state, self._shape = gpu, state, gpu.shape_for(state.n_rows // _ROWS_PER_THREAD)
        first = np.zeros(1, ADABOOST_ROUND)
        first["right_factor"] = 1.0
        self._round = backend.upload(first)
        self._is_samme = state.params.loss == RowLoss.MISCLASSIFIED
        if not self._is_samme:
            self._stretch_chances = backend.zeros((self._shape.grid[0],), np.int64)
            self._ends = backend.zeros((state.n_rows,), np.int64)
            self._counts = backend.zeros((1, state.n_rows), np.int32)

    def reweigh_rows(self) -> None:
        if self._is_samme:
            self._launch("shrink_right_rows", self._round)
            return
        self._launch("shrink_by_losses", self._round)
        self._launch("sum_row_weights", self._round)
        self._launch("normalise_weights", self._round, self._stretch_chances)
        self._launch("accumulate_chances", self._round, self._stretch_chances, self._ends)
        add_draws(self._gpu, self._state.keys, self._state.n_rows, self._ends, self._counts)
        self._launch("take_draws", self._counts)

    def weigh_tree(self, trees: CartTrees) -> None:
        self._launch("find_wrong_rows" if self._is_samme else "measure_errors", self._round, trees)
        if not self._is_samme:
            self._launch("errors_to_losses", self._round)
        self._launch("weigh_tree", self._round, trees)

    def _launch(self, kernel: str, *arguments: Any) -> None:
        self._gpu.launch(f"adaboost.{kernel}", Variant(), self._shape, self._state, *arguments)
