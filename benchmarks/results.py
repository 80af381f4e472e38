"""What has been measured, and the JSON file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

from benchmarks.machine import Machine
from benchmarks.rows import OURS


@dataclass
class Timing:
    """One library on one device."""

    library: str
    device: str
    version: str | None = None
    problem: str | None = None
    seconds: list[float] = field(default_factory=list)
    compile_seconds: float | None = None
    quality: float | None = None
    host_bytes: int | None = None
    device_bytes: int | None = None

    @property
    def is_measured(self) -> bool:
        return bool(self.seconds) and self.problem is None

    @property
    def median(self) -> float:
        return median(self.seconds)


class Task(NamedTuple):
    """What a row's libraries were asked to do. Only timings of equal tasks can be compared."""

    n_rows: int  # that the timed call is given
    n_features: int
    scale: float
    settings: str
    metric: str
    n_threads: int


@dataclass
class Result:
    """One row of the matrix."""

    task: Task
    timings: list[Timing]
    wall_seconds: float = 0.0  # of its last run, with the data, the warm-up and the scoring

    def fastest_peer(self, device: str) -> Timing | None:
        peers = [each for each in self.timings if each.library != OURS and each.device == device]
        return min((each for each in peers if each.is_measured), key=lambda each: each.median, default=None)


class Comparison(NamedTuple):
    """gpuboost beside the fastest peer on the same device."""

    name: str
    task: Task
    ours: Timing
    peer: Timing | None

    @property
    def ratio(self) -> float | None:
        return self.peer.median / self.ours.median if self.peer and self.ours.is_measured else None


@dataclass
class Record:
    machine: Machine
    commands: list[str] = field(default_factory=list)
    results: dict[str, Result] = field(default_factory=dict)

    def merge(self, name: str, new: Result) -> None:
        """Libraries that were not run again keep their timings, unless the task has changed."""
        old = self.results.get(name)
        kept = old.timings if old and old.task == new.task else []
        timings = {(each.library, each.device): each for each in [*kept, *new.timings]}
        self.results[name] = Result(new.task, list(timings.values()), new.wall_seconds)

    def comparisons(self) -> list[Comparison]:
        """The worst first."""
        found = [
            Comparison(name, result.task, ours, result.fastest_peer(ours.device))
            for name, result in self.results.items()
            for ours in result.timings
            if ours.library == OURS
        ]
        return sorted(found, key=lambda each: each.ratio or 0)

    def as_json(self) -> str:
        results = {
            name: asdict(result) | {"task": result.task._asdict()} for name, result in self.results.items()
        }
        everything = {"machine": self.machine._asdict(), "commands": self.commands, "results": results}
        return json.dumps(everything, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Self:
        def result(task: dict[str, Any], timings: list[dict[str, Any]], wall_seconds: float) -> Result:
            return Result(Task(**task), [Timing(**each) for each in timings], wall_seconds)

        saved = json.loads(text)
        results = {name: result(**fields) for name, fields in saved["results"].items()}
        return cls(Machine(**saved["machine"]), saved["commands"], results)


def write_whole(path: Path, text: str) -> None:
    """Replace a file in one step, so that a killed run leaves the old text or the new."""
    partial = path.with_name("partial")
    partial.write_text(text)
    partial.replace(path)


def add_to_json(path: Path, **sections: Any) -> None:
    earlier = json.loads(path.read_text()) if path.exists() else {}
    write_whole(path, json.dumps(earlier | sections, indent=1) + "\n")
