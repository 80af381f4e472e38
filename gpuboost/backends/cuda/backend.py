"""A GPU as a backend. All work is queued on the caller's current stream, as CuPy's own is."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.cuda import (
    linear,
    predict,
    resident,
    runtime,
    shap,
)
from gpuboost.backends.cuda.binner import CudaBinning
from gpuboost.backends.cuda.cart_rounds import CudaCartRounds
from gpuboost.backends.cuda.class_stages import CudaClassStages
from gpuboost.backends.cuda.finder import CudaFinder
from gpuboost.backends.cuda.memory import CudaMemory
from gpuboost.backends.cuda.objectives import CudaObjectives
from gpuboost.backends.cuda.stages import CudaHistogramStages, CudaSweepStages
from gpuboost.backends.interface import Finder
from gpuboost.backends.layout import AnyPage, Array, Columns, Page, Rules, SparsePage
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.stages import Stages
from gpuboost.backends.twigs import Impurity, TwigRules


class CudaBackend(CudaBinning, CudaObjectives, CudaCartRounds, CudaMemory):
    is_asynchronous = True
    n_host_threads = 4

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]

    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        predict.walk(self._gpu, table, self._with_model_arrays(trees), out)

    def add_contributions(self, table: Array, trees: PackedTrees, integral: Integral, values: Array) -> None:
        trees, integral = self._with_model_arrays(trees), self._with_model_arrays(integral)
        shap.add_contributions(self._gpu, table, trees, integral, values)

    def _with_model_arrays(self, fields: Any) -> Any:
        """A named tuple with its host arrays on the device."""
        return fields._make(self._copy_of(each) if isinstance(each, np.ndarray) else each for each in fields)

    def _copy_of(self, array: np.ndarray) -> Array:
        if self._returns_memory:  # a fit's model changes with every round
            return self.upload(array)
        if id(array) not in self._model_copies:  # one call may walk many runs of rows
            stays = self._has_device_input
            copy = resident.copy_of(self._gpu.ordinal, self.upload, array) if stays else self.upload(array)
            self._model_copies[id(array)] = array, copy
        return self._model_copies[id(array)][1]

    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        linear.descend(self._gpu, columns, descent, order)

    def propose_steps(self, columns: Lines, descent: Descent) -> Array:
        return linear.propose_steps(self._gpu, columns, descent)

    def add_products(self, rows: Lines, weights: Array, scores: Array) -> None:
        linear.add_products(self._gpu, rows, weights, scores)

    def record(self, run: Callable[[], None]) -> Callable[[], None]:
        return runtime.record_graph(run)

    def finder(self, table: Array, rules: TwigRules, list_length: int) -> Finder:
        return CudaFinder(self._gpu, table, rules, list_length)

    def class_stages(
        self, rules: Rules, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> Stages:
        return CudaClassStages(self._gpu, rules, page, columns, n_classes, impurity)

    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CudaSweepStages(self._gpu, rules, page)
        return CudaHistogramStages(self._gpu, rules, page, columns, n_stats)
