"""Fit times as a bar chart, with a panel for each workload."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.report import rounded
from benchmarks.results import OURS, Result

_COLOURS = {  # by (is gpuboost, device)
    (True, "cuda"): "#1b7f3b",
    (True, "cpu"): "#1f66b3",
    (False, "cuda"): "#a9cfb4",
    (False, "cpu"): "#b4c3d6",
}


def draw(results: Sequence[Result], hardware: str, path: Path) -> None:
    shown = [result for result in results if any(row.is_measured for row in result.rows)]
    if not shown:
        return
    heights = [0.7 + 0.25 * len(result.rows) for result in shown]
    figure = Figure(figsize=(9, 0.7 + sum(heights)), layout="constrained")
    figure.suptitle(f"Seconds to fit: median and range, shorter is better\n{hardware}", fontsize=10)
    panels = figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]
    for axes, result in zip(panels, shown, strict=True):
        _draw_panel(axes, result)
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, result: Result) -> None:
    rows = sorted(result.rows, key=lambda row: (0, median(row.fit_seconds)) if row.is_measured else (1, 0))
    for place, row in enumerate(rows):
        end, label = 0.0, (row.problem or "not run").split(":")[0]
        if row.is_measured:
            middle, end = median(row.fit_seconds), max(row.fit_seconds)
            spread = [[middle - min(row.fit_seconds)], [end - middle]]
            axes.barh(place, middle, xerr=spread, color=_COLOURS[row.library == OURS, row.device])
            metric, value = next(iter(row.quality.items()))
            label = f"{rounded(middle)} s, {metric} {rounded(value, 4)}"
        axes.annotate(label, (end, place), (4, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row.library} ({row.device})" for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(0, 1.3 * axes.get_xlim()[1])  # room for the longest bar's label
    axes.set_title(result.title, loc="left", fontsize=10, fontweight="bold")
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
