"""What is measured, and how much of it a machine can take."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks.datasets import Generated, GeneratedQueries, Split, diamonds, flights
from benchmarks.families import Adapter, boosting, cart, cross_validation, ranking
from benchmarks.machine import Machine

_HOST_BYTES_PER_CELL = 32  # the table, a float64 copy that some peers make, and room to work
_DEVICE_BYTES_PER_CELL = 16
_CELLS_PER_CORE = 2**25  # keeps a fit to minutes, and 1M x 28 whole on any machine


@dataclass(frozen=True)
class Workload:
    load: Callable[[float], Split]  # takes the share of the full size
    family: Mapping[str, Adapter]  # by library
    settings: Mapping[str, Any]  # under gpuboost's names
    max_repeats: Mapping[str, int] = field(default_factory=dict)  # by library; 0 leaves it out

    def scale_for(self, machine: Machine) -> float:
        """The share of the full size that suits `machine`. The real tables are small enough for any."""
        if not isinstance(self.load, Generated):
            return 1.0
        n_rows, n_features, n_classes = self.load
        limits = [machine.memory_bytes / _HOST_BYTES_PER_CELL]
        if machine.gpu_memory_bytes:
            limits.append(machine.gpu_memory_bytes / _DEVICE_BYTES_PER_CELL)
        else:
            limits.append(machine.n_cores * _CELLS_PER_CORE / (n_classes if n_classes > 2 else 1))
        return min(1.0, min(limits) / (n_rows * n_features))


_BOOSTING = {
    "n_estimators": 100,
    "max_depth": 8,
    "learning_rate": 0.1,
    "max_bin": 256,
    "reg_lambda": 1.0,
    "min_child_weight": 1.0,
}

_ONCE = {"scikit-learn": 1}  # it takes minutes

WORKLOADS = {
    "flights": Workload(flights, boosting.ADAPTERS, _BOOSTING),
    "diamonds": Workload(diamonds, boosting.ADAPTERS, _BOOSTING),
    "100k": Workload(Generated(100_000, 28), boosting.ADAPTERS, _BOOSTING),
    "1m": Workload(Generated(1_000_000, 28), boosting.ADAPTERS, _BOOSTING),
    "10m": Workload(Generated(10_000_000, 28), boosting.ADAPTERS, _BOOSTING),
    "wide": Workload(Generated(400_000, 2000), boosting.ADAPTERS, _BOOSTING, max_repeats={"catboost": 1}),
    "7-classes": Workload(Generated(500_000, 54, n_classes=7), boosting.ADAPTERS, _BOOSTING),
    "ranking": Workload(GeneratedQueries(400_000, 28, n_classes=5), ranking.ADAPTERS, _BOOSTING),
    "cv": Workload(Generated(200_000, 28), cross_validation.ADAPTERS, _BOOSTING),
    "forest": Workload(Generated(200_000, 28), cart.FORESTS, {"n_estimators": 100}, _ONCE),
    "forest-7-classes": Workload(Generated(200_000, 28, 7), cart.FORESTS, {"n_estimators": 100}, _ONCE),
    "forest-diamonds": Workload(diamonds, cart.FORESTS, {"n_estimators": 100}, _ONCE),
    "forest-1m": Workload(Generated(1_000_000, 28), cart.FORESTS, {"n_estimators": 100}, _ONCE),
    "forest-search": Workload(Generated(700, 10), cart.FOREST_SEARCHES, {"n_estimators": 100}, _ONCE),
    "adaboost": Workload(Generated(200_000, 28), cart.ADABOOST, {"n_estimators": 50}, _ONCE),
    "gbdt": Workload(Generated(200_000, 28), cart.GRADIENT_BOOSTING, {"n_estimators": 100}, _ONCE),
}
