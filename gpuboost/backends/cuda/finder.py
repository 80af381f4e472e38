"""Launches kernels/subtrees.cu."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.chunks import as_chunk
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.interface import Finder
from gpuboost.backends.keys import key_dtype
from gpuboost.backends.layout import Array
from gpuboost.backends.twigs import Grove, Sample, TwigRules, Wave


class Bench(NamedTuple):
    """The struct of that name in kernels/twigs.cuh."""

    weights: Array
    amounts: Array
    keys: Array
    order: Array
    on_left: Array
    on_right: Array
    length: int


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

    def _variant(self, sample: Sample) -> Variant:
        return Variant(bin_bytes=sample.columns.dtype.itemsize, key_bytes=self._bench.keys.dtype.itemsize)

    def list_rows(self, sample: Sample, centre: float, stats: Array, grove: Grove, n_listed: Array) -> None:
        shape = self._gpu.shape_for(sample.n_rows, len(sample.weights))
        self._gpu.launch(
            "subtrees.list_rows", self._variant(sample), shape, sample, centre, stats, grove, n_listed
        )

    def grow_twigs(self, sample: Sample, grove: Grove, wave: Wave) -> None:
        arguments = (wave, self._table, sample, self._rules, grove, self._bench)
        for threads in (self._gpu.tuning.large_twig_threads, WARP):
            # A block for each twig: they differ too much in size to be shared out in advance.
            shape = Shape((wave.n_twigs,), threads, shared_bytes=8 * self._rules.n_values)
            self._gpu.launch("subtrees.grow_twigs", self._variant(sample), shape, *arguments)
