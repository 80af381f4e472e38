"""Set the benchmark's times on a GPU beside the speed-ups that gpuboost aims for."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import duration, is_worse, table
from benchmarks.results import Comparison, Record
from benchmarks.rows import OURS

XGBOOST, OUR_CPU = ("xgboost", "cuda"), (OURS, "cpu")
N_CPU_THREADS = 2


class Target(NamedTuple):
    baseline: tuple[str, str]  # a library and its device
    speed_up: int


TARGETS = {  # by row of the matrix, most valuable first
    "xgb-100k": Target(XGBOOST, 5),
    "large-10m": Target(XGBOOST, 3),
    "predict-depth-8": Target(XGBOOST, 2),
    "shap": Target(XGBOOST, 2),
    "large-wide": Target(XGBOOST, 3),
    "gbdt": Target(OUR_CPU, 20),
    "adaboost": Target(OUR_CPU, 20),
    "forest": Target(OUR_CPU, 20),
    "forest-7-classes": Target(OUR_CPU, 20),
}


def rows_against(baseline: tuple[str, str]) -> list[str]:
    return [name for name, target in TARGETS.items() if target.baseline == baseline]


def _outcome(name: str, record: Record) -> list[str]:
    result, target = record.results.get(name), TARGETS[name]
    timings = (
        {(each.library, each.device): each for each in result.timings if each.is_measured} if result else {}
    )
    ours, baseline = timings.get((OURS, "cuda")), timings.get(target.baseline)
    if not (result and ours and baseline):
        return [duration(ours), duration(baseline), "", "not measured"]
    speed_up = baseline.median / ours.median
    verdict = "met" if speed_up >= target.speed_up else "missed"
    if is_worse(Comparison(name, result.task, ours, baseline)):
        verdict = "worse quality"
    sized = ", on a smaller table" if result.task.scale < 1 else ""
    return [duration(ours), duration(baseline), f"{speed_up:.1f}x", verdict + sized]


def describe(record: Record) -> str:
    rows = [
        [name, "{} on {}".format(*target.baseline), f"{target.speed_up}x", *_outcome(name, record)]
        for name, target in TARGETS.items()
    ]
    return table(["Row", "Baseline", "Target", "Our time", "Its time", "Speed-up", "Outcome"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_visit.targets", description=__doc__)
    parser.add_argument("path", type=Path, help="the benchmark's results.json")
    path = parser.parse_args(argv).path
    if not path.exists():
        parser.error(f"{path} does not exist: no row of the benchmark has finished")
    print(describe(Record.from_json(path.read_text())))


if __name__ == "__main__":
    main()
