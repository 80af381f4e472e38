"""Results as Markdown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean

from benchmarks.machine import Machine
from benchmarks.quality import HIGHER_IS_BETTER
from benchmarks.results import Comparison, Record, Timing

_TOLERANCE = 0.01
_LEGEND = (
    "Times are medians ± half the range; one without a range is a single run. The ratio is the fastest "
    "peer's time over gpuboost's, on the same device. Quality is on held-out rows, and marked ! where "
    f"gpuboost's is over {_TOLERANCE:.0%} worse. Memory is the peak that the call adds. Pairs are "
    "gpuboost / peer."
)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def _filled_columns(lines: Sequence[Mapping[str, str]]) -> str:
    header = [name for name in lines[0] if any(line[name] for line in lines)] if lines else []
    return table(header, ([line[name] for name in header] for line in lines))


def hardware(machine: Machine) -> str:
    host = f"{machine.cpu}, {machine.n_cores} cores, {machine.memory_bytes / 2**30:.0f} GiB"
    return f"{host}; {machine.gpu}, {machine.gpu_memory_bytes / 2**30:.0f} GiB" if machine.gpu else host


def rounded(value: float, n_digits: int = 3) -> str:
    """`value` to so many significant digits, or whole if it is larger."""
    return f"{value:.0f}" if value >= 10 ** (n_digits - 1) - 0.5 else f"{value:#.{n_digits}g}"


def duration(timing: Timing | None) -> str:
    if timing is None or not timing.is_measured:
        return ""
    unit, size = ("s", 1) if timing.median >= 0.1 else ("ms", 1e-3) if timing.median >= 1e-3 else ("µs", 1e-6)
    middle, spread = timing.median / size, (max(timing.seconds) - min(timing.seconds)) / 2 / size
    places = max(0, 2 - math.floor(math.log10(middle)))
    return (
        f"{middle:.{places}f}" + (f" ± {spread:.{places}f}" if len(timing.seconds) > 1 else "") + f" {unit}"
    )


def is_worse(comparison: Comparison) -> bool:
    if comparison.ratio is None:
        return False
    excess = comparison.ours.quality - comparison.peer.quality
    sign = -1 if comparison.task.metric in HIGHER_IS_BETTER else 1
    return sign * excess > _TOLERANCE * comparison.peer.quality


def label(comparison: Comparison) -> str:
    return comparison.name + ("" if comparison.ours.device == "cpu" else " (GPU)")


def means(comparisons: Sequence[Comparison]) -> str:
    sentences = []
    for device, place in [("cpu", "the CPU"), ("cuda", "the GPU")]:
        if ratios := [each.ratio for each in comparisons if each.ratio and each.ours.device == device]:
            below_2, below_1 = (sum(ratio < limit for ratio in ratios) for limit in (2, 1))
            sentences.append(
                f"Geometric mean on {place}: {geometric_mean(ratios):.2f}x over {len(ratios)} rows, of which "
                f"{below_2} are below 2x and {below_1} below 1x."
            )
    return " ".join(sentences)


def _costs(*timings: Timing) -> dict[str, str]:
    def cell(name: str, form: str, unit: int = 1) -> str:
        values = [getattr(timing, name) for timing in timings]
        return " / ".join(form.format(value / unit) for value in values if value is not None)

    return {
        "Quality": " / ".join(rounded(each.quality, 4) for each in timings if each.quality is not None),
        "Memory, MiB": cell("host_bytes", "{:,.0f}", 2**20),
        "GPU, MiB": cell("device_bytes", "{:,.0f}", 2**20),
        "Compile, s": cell("compile_seconds", "{:.1f}"),
        "Note": " ".join((timings[0].problem or "").replace("|", "/").split())[:100],
    }


def summary(comparisons: Sequence[Comparison]) -> str:
    def cells(each: Comparison) -> dict[str, str]:
        _, task, ours, peer = each
        costs = _costs(ours, peer) if each.ratio else _costs(ours)
        return {
            "Row": label(each),
            "Shape": f"{task.n_rows:,} x {task.n_features:,}" + (", sized down" if task.scale < 1 else ""),
            "gpuboost": duration(ours),
            "Fastest peer": peer.library if peer else "",
            "Its time": duration(peer),
            "Ratio": f"{each.ratio:.2f}x" if each.ratio else "",
            "Metric": task.metric,
            **costs,
            "Quality": costs["Quality"] + " !" * is_worse(each),
        }

    return f"{_filled_columns([cells(each) for each in comparisons])}\n\n{means(comparisons)}"


def as_markdown(record: Record) -> str:
    timings = [(name, timing) for name, result in record.results.items() for timing in result.timings]
    libraries = {timing.library: timing.version for _, timing in timings if timing.version}
    versions = ", ".join(
        f"{name} {version}" for name, version in (libraries | record.machine.versions).items()
    )
    details = [
        {"Row": name, "Library": each.library, "Device": each.device, "Runs": str(len(each.seconds))}
        | {"Time": duration(each), **_costs(each)}
        for name, each in timings
    ]
    settings = [
        [name, str(result.task.n_threads), f"{result.wall_seconds:.0f}", result.task.settings]
        for name, result in record.results.items()
    ]
    parts = [
        "# Benchmark",
        f"{hardware(record.machine)}. {versions}.",
        "```sh\n" + "\n".join(record.commands) + "\n```",
        _LEGEND,
        summary(record.comparisons()),
        "## Every library",
        _filled_columns(details),
        "## Settings",
        table(["Row", "Threads", "Whole row, s", "Settings"], settings),
    ]
    return "\n\n".join(parts) + "\n"
