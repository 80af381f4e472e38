"""Results as Markdown and as JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from benchmarks.machine import Machine
from benchmarks.results import Result, Row
from benchmarks.runner import Options

_LEGEND = (
    "Seconds are medians, with the range of the runs. Speed is the time of the fastest peer on the same "
    "device over the row's, so above 1 is faster. Quality is on held-out rows, and lower is better. Memory "
    "is the peak that a fit adds."
)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def hardware(machine: Machine, n_threads: int) -> str:
    host = f"{machine.cpu}, {n_threads} of {machine.n_cores} cores, {machine.memory_bytes / 2**30:.0f} GiB"
    return f"{host}; {machine.gpu}, {machine.gpu_memory_bytes / 2**30:.0f} GiB" if machine.gpu else host


def rounded(value: float, n_digits: int = 3) -> str:
    """`value` to so many significant digits, or whole if it is larger."""
    return f"{value:.0f}" if value >= 10 ** (n_digits - 1) - 0.5 else f"{value:#.{n_digits}g}"


def as_markdown(machine: Machine, options: Options, results: Sequence[Result]) -> str:
    libraries = {row.library: row.version for result in results for row in result.rows if row.version}
    versions = ", ".join(f"{name} {version}" for name, version in (libraries | machine.versions).items())
    parts = ["# Benchmark", f"{hardware(machine, options.n_threads)}.", f"{versions}.", _LEGEND]
    for result in results:
        parts.append(f"## {result.title}")
        if not result.rows:
            parts.append(result.problem or "None of the chosen libraries runs it on the chosen devices.")
            continue
        settings = ", ".join(f"{name}={value}" for name, value in result.settings.items())
        parts += [f"{settings}. Predictions are for {result.n_test_rows:,} rows.", _workload_table(result)]
    return "\n\n".join(parts) + "\n"


def _workload_table(result: Result) -> str:
    lines = [_cells(result, row) for row in result.rows]
    names = max(lines, key=len)  # a row without a measurement lacks the quality columns
    header = [name for name in names if any(line.get(name) for line in lines)]
    return table(header, ([line.get(name, "") for name in header] for line in lines))


def _cells(result: Result, row: Row) -> dict[str, str]:
    def seconds(runs: list[float]) -> str:
        spread = f" ({rounded(min(runs))}-{rounded(max(runs))})" if len(runs) > 1 else ""
        return rounded(median(runs)) + spread if runs else ""

    def optional(value: float | None, form: str, unit: int = 1) -> str:
        return "" if value is None else form.format(value / unit)

    return {
        "Library": row.library,
        "Device": row.device,
        "Runs": str(len(row.fit_seconds)),
        "Fit, s": seconds(row.fit_seconds),
        "Fit speed": optional(result.ratio(row, "fit_seconds"), "{:.2f}x"),
        "Predict, s": seconds(row.predict_seconds),
        "Predict speed": optional(result.ratio(row, "predict_seconds"), "{:.2f}x"),
        "Compile, s": optional(row.compile_seconds, "{:.1f}"),
        **{name: rounded(value, 4) for name, value in row.quality.items()},
        "Host, MiB": optional(row.host_bytes, "{:,.0f}", 2**20),
        "GPU, MiB": optional(row.device_bytes, "{:,.0f}", 2**20),
        "Note": " ".join((row.problem or "").replace("|", "/").split())[:100],
    }


def as_json(machine: Machine, options: Options, results: Sequence[Result]) -> str:
    def with_ratios(result: Result, row: Row) -> dict[str, Any]:
        ratios = {f"{call}_speed": result.ratio(row, f"{call}_seconds") for call in ("fit", "predict")}
        return asdict(row) | ratios

    workloads = [
        asdict(result) | {"rows": [with_ratios(result, row) for row in result.rows]} for result in results
    ]
    everything = {"machine": machine._asdict(), "options": options._asdict(), "workloads": workloads}
    return json.dumps(everything, indent=1) + "\n"
