"""What a row of the matrix is, and how much of it a machine can take."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from benchmarks.datasets import Generated, Split
from benchmarks.families import Adapter
from benchmarks.machine import Machine

OURS = "gpuboost"
_HOST_BYTES_PER_CELL = 48  # each library's copy of the table, a float64 one that some make, and room to work
_DEVICE_BYTES_PER_CELL = 16


class Row(NamedTuple):
    load: Callable[[float], Split]  # takes the share of the full size
    family: Mapping[str, Adapter]  # by library
    settings: Mapping[str, Any]  # under gpuboost's names
    peers: str | None = None  # those of the family that might be the fastest, if not all
    metric: str | None = None  # if not the usual one for the labels
    n_threads: int | None = None  # if not all
    n_predicted: int = 0  # a prediction of so many held-out rows is timed, and not the fit

    @property
    def adapters(self) -> Mapping[str, Adapter]:
        names = self.family if self.peers is None else [OURS, *self.peers.split()]
        return {name: self.family[name] for name in names}

    def scale_for(self, machine: Machine) -> float:
        """The share of the full size that fits the memory of `machine`."""
        if not isinstance(self.load, Generated):
            return 1.0
        n_cells = machine.memory_bytes / _HOST_BYTES_PER_CELL
        if machine.gpu_memory_bytes:
            n_cells = min(n_cells, machine.gpu_memory_bytes / _DEVICE_BYTES_PER_CELL)
        return min(1.0, n_cells / (self.load.n_rows * self.load.n_features))
