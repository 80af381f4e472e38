"""What a run has measured so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

OURS = "gpuboost"


@dataclass
class Row:
    """One library on one device."""

    library: str
    device: str
    version: str | None = None
    problem: str | None = None
    fit_seconds: list[float] = field(default_factory=list)
    predict_seconds: list[float] = field(default_factory=list)
    compile_seconds: float | None = None
    quality: dict[str, float] = field(default_factory=dict)
    host_bytes: int | None = None
    device_bytes: int | None = None

    @property
    def is_measured(self) -> bool:
        return bool(self.fit_seconds) and self.problem is None


@dataclass
class Result:
    """One workload."""

    workload: str
    settings: Mapping[str, Any]
    scale: float
    shape: tuple[int, int] | None = None  # of the training table
    n_test_rows: int = 0
    n_classes: int = 0
    problem: str | None = None
    rows: list[Row] = field(default_factory=list)

    @property
    def title(self) -> str:
        if self.shape is None:
            return self.workload
        task = f"{self.n_classes} classes" if self.n_classes else "regression"
        shrunk = f", sized down to {100 * self.scale:.3g}%" if self.scale < 1 else ""
        return f"{self.workload}: {self.shape[0]:,} x {self.shape[1]:,}, {task}{shrunk}"

    def ratio(self, row: Row, timing: str) -> float | None:
        """The median `timing` of the fastest peer on the same device, over the row's. Above 1 is faster."""
        peers = [
            median(getattr(peer, timing))
            for peer in self.rows
            if peer.is_measured and peer.device == row.device and peer.library != OURS
        ]
        return min(peers) / median(getattr(row, timing)) if peers and row.is_measured else None


def write_whole(path: Path, text: str) -> None:
    """Replace a file in one step, so that a killed run leaves the old text or the new."""
    partial = path.with_name("partial")
    partial.write_text(text)
    partial.replace(path)
