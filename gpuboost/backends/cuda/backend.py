"""A GPU as a backend. All work is queued on the caller's current stream, as CuPy's own is."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from gpuboost.backends.cuda import (
    binning,
    histogram,
    linear,
    paging,
    predict,
    ranking,
    resident,
    runtime,
    shap,
)
from gpuboost.backends.cuda.finder import CudaFinder
from gpuboost.backends.cuda.launch import WARP, Gpu
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.cuda.stages import CudaHistogramStages, CudaSweepStages
from gpuboost.backends.cuts import cut_sorted
from gpuboost.backends.interface import Backend, Budget, Finder, Stages
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import AnyPage, Array, Columns, Loss, Page, Rules, SparsePage, Targets
from gpuboost.backends.linear import Descent, Lines
from gpuboost.backends.measures import BLOCK_ROWS, Measure
from gpuboost.backends.memory import DeviceMemoryError, format_bytes
from gpuboost.backends.packing import Outputs, PackedTrees
from gpuboost.backends.paths import Integral
from gpuboost.backends.ranking import Contest, Groups, Standings
from gpuboost.backends.twigs import TwigRules


class CudaBackend(Backend):
    is_asynchronous = True
    n_host_threads = 4

    def __init__(self, ordinal: int | None, returns_memory: bool, has_device_input: bool = False) -> None:
        """`returns_memory` is for a fit: what CuPy's pool holds unused at the end goes back to the device.

        `has_device_input` is for predicting rows that are on a GPU. Only then may a model's copy stay there.
        """
        self._gpu = Gpu(runtime.current_device() if ordinal is None else ordinal)
        self.name, self.xp = f"cuda:{self._gpu.ordinal}", runtime.array_module()
        self._returns_memory, self._on_exit = returns_memory, ExitStack()
        self._has_device_input = has_device_input
        self._model_copies: dict[int, tuple[np.ndarray, Array]] = {}
        self._expected_bytes, self._remedy = 0, "Pass fewer rows at a time"

    def __enter__(self) -> Self:
        self._on_exit.enter_context(runtime.using_device(self._gpu.ordinal))
        if self._returns_memory:
            resident.forget()  # a fit may need the room
            self._on_exit.callback(runtime.return_unused_memory)
        if self._has_device_input:
            # The rows' own library knows nothing of this stream, and may reuse them once the call returns.
            self._on_exit.callback(runtime.synchronize)
        self._on_exit.callback(self._model_copies.clear)
        self._used_before = runtime.used_bytes()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with self._on_exit:
            refused = runtime.refused_bytes(error)
            in_use = 0 if refused is None else self._used_bytes()
            if isinstance(error, KeyboardInterrupt | MemoryError):
                # A notebook keeps the last exception, and with it every array of the calls that it ended.
                # All links are cut, since a generator's `with` block holds the traceback from further on.
                while trace is not None:
                    trace.tb_next, trace = None, trace.tb_next
            if refused is not None:
                raise self._shortage(max(self._expected_bytes, in_use + refused), "at least") from error

    def require_memory(self, n_bytes: int, remedy: str) -> None:
        self._expected_bytes, self._remedy = self._used_bytes() + n_bytes, remedy
        if n_bytes > runtime.free_bytes():
            raise self._shortage(self._expected_bytes, "about")

    def _used_bytes(self) -> int:
        return max(0, runtime.used_bytes() - self._used_before)

    def _shortage(self, n_bytes: int, how_near: str) -> DeviceMemoryError:
        free, whole = runtime.free_bytes() + self._used_bytes(), self._gpu.properties.memory_bytes
        return DeviceMemoryError(
            f"This needs {how_near} {format_bytes(n_bytes)} of memory on {self.name}, which has "
            f"{format_bytes(free)} free of {format_bytes(whole)}. {self._remedy}, free some of that memory, "
            "or pass device='cpu', which gives the same result."
        )

    def budget(self) -> Budget:
        free = runtime.free_bytes()
        # Sorting takes about a hundred bytes of temporary arrays per cell.
        return Budget(
            free // 4,
            free // 4,
            free // 4,
            self._gpu.tuning.max_jobs,
            sort_cells=min(free // 256, 2**24),
            grove_bytes=free // 3,
        )

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if np.dtype(dtype).names:
            shape, dtype = (*shape, dtype.itemsize), np.uint8
        return self.xp.zeros(shape, dtype)

    def upload(self, array: Array) -> Array:
        return runtime.on_current_device(array[..., None].view(np.uint8) if array.dtype.names else array)

    def download(self, array: Array, record: np.dtype | None = None) -> np.ndarray:
        return array.get() if record is None else array.get().view(record)[..., 0]

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]

    def tile_width(self, n_features: int, max_bins: int, n_stats: int) -> int:
        return histogram.tile_width(self._gpu, n_features, max_bins, n_stats)

    def sort_columns(self, table: Array, features: np.ndarray, masses: Array | None) -> tuple[Array, Array]:
        is_run = features[-1] - features[0] + 1 == len(features)
        columns = (
            table[:, int(features[0]) : int(features[-1]) + 1] if is_run else table[:, features.tolist()]
        )
        keys = to_keys(self.upload(columns).T, self.xp)
        sorted_masses = None if masses is None else masses[keys.argsort()]
        keys.sort(axis=1)
        return keys, sorted_masses

    def cut_sorted(self, keys: Array, masses: Array | None, n_bins: int) -> tuple[np.ndarray, ...]:
        return tuple(map(self.download, cut_sorted(self.xp, keys, masses, n_bins)))

    def fill_page(self, page: Page, table: Array, cuts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return binning.fill_page(self._gpu, page, table, cuts, offsets)

    def pinned_copy(self, array: Array) -> np.ndarray:
        return paging.pinned_copy(array)

    def stream_pages(
        self, stored: Iterator[np.ndarray], outlines: Sequence[Page], features: np.ndarray | None
    ) -> Iterator[Page]:
        return paging.stream_pages(stored, outlines, features)

    def walk(self, table: Array, trees: PackedTrees, out: Outputs) -> None:
        predict.walk(self._gpu, table, self._with_model_arrays(trees), out)

    def add_contributions(self, keys: Array, trees: PackedTrees, integral: Integral, sums: Array) -> None:
        trees, integral = self._with_model_arrays(trees), self._with_model_arrays(integral)
        shap.add_contributions(self._gpu, keys, trees, integral, sums)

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

    def compute_gradients(self, loss: Loss, targets: Targets, stats: Array, knobs: Array = None) -> None:
        n_outputs, n_rows = targets.scores.shape
        shape, knobs = self._gpu.shape_for(n_rows), self.xp.empty(0) if knobs is None else knobs
        self._gpu.launch(
            "gradients.compute_gradients", Variant(), shape, loss, targets, knobs, stats, n_rows, n_outputs
        )

    def total_blocks(self, measure: Measure, parameter: float, targets: Targets) -> Array:
        n_rows = len(targets.labels)
        out = self.xp.empty(-(-n_rows // BLOCK_ROWS), np.float64)
        shape = self._gpu.shape_for(len(out) * WARP)
        self._gpu.launch("measures.total_blocks", Variant(), shape, measure, parameter, targets, out, n_rows)
        return out

    def rank_rows(self, groups: Groups, scores: Array) -> Array:
        return ranking.rank_rows(self._gpu, groups, scores)

    def pair_gradients(
        self, contest: Contest, standings: Standings, scores: Array, key: int, stats: Array
    ) -> None:
        ranking.pair_gradients(self._gpu, contest, standings, scores, key, stats)

    def count_wins(self, groups: Groups, scores: Array) -> Array:
        return ranking.count_wins(self._gpu, groups, scores)

    def sigmoid(self, values: Array) -> Array:
        return self._of_each("gradients.compute_sigmoids", values)

    def probabilities(self, loss: Loss, scores: Array) -> Array:
        n_outputs, n_rows = scores.shape
        out, shape = self.xp.empty((n_rows, max(n_outputs, 2)), np.float64), self._gpu.shape_for(n_rows)
        self._gpu.launch(
            "gradients.compute_probabilities", Variant(), shape, loss, scores, out, n_rows, n_outputs
        )
        return out

    def log(self, values: Array) -> Array:
        return self._of_each("gradients.compute_logs", values)

    def exp(self, values: Array) -> Array:
        return self._of_each("gradients.compute_exps", values)

    def _of_each(self, kernel: str, values: Array) -> Array:
        out = self.xp.empty(values.shape, np.float64)
        self._gpu.launch(kernel, Variant(), self._gpu.shape_for(len(out)), values, out, len(out))
        return out

    def count_draws(self, keys: Array, n_draws: int, n_rows: int, ends: Array) -> Array:
        counts, shape = self.zeros((len(keys), n_rows), np.int32), self._gpu.shape_for(n_draws, len(keys))
        self._gpu.launch("sampling.count_draws", Variant(), shape, keys, n_draws, ends, counts, n_rows)
        return counts

    def descend(self, columns: Lines, descent: Descent, order: np.ndarray) -> None:
        linear.descend(self._gpu, columns, descent, order)

    def propose_steps(self, columns: Lines, descent: Descent) -> Array:
        return linear.propose_steps(self._gpu, columns, descent)

    def add_products(self, rows: Lines, weights: Array, scores: Array) -> None:
        linear.add_products(self._gpu, rows, weights, scores)

    def finder(self, table: Array, rules: TwigRules, list_length: int) -> Finder:
        return CudaFinder(self._gpu, table, rules, list_length)

    def stages(self, rules: Rules, page: AnyPage, columns: Columns, n_stats: int) -> Stages:
        if isinstance(page, SparsePage):
            return CudaSweepStages(self._gpu, rules, page)
        return CudaHistogramStages(self._gpu, rules, page, columns, n_stats)


def check_device(ordinal: int | None) -> None:
    """Raise whatever goes wrong in compiling and running one of CuPy's kernels and one of ours."""
    with CudaBackend(ordinal, returns_memory=False) as backend:
        backend.download(backend.log(backend.zeros((1,), np.float64) + 1.0))
