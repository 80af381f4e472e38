"""Every row's ratio, as one chart."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.results import Record

_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


def draw(record: Record, path: Path) -> None:
    shown = [each for each in record.comparisons() if each.ratio]
    if not shown:
        return
    figure = Figure(figsize=(8.5, 1.5 + 0.19 * len(shown)), layout="constrained")
    axes, ends = figure.subplots(), [1.0, 2.0]
    for place, each in enumerate(shown):
        ratio, ours, peer = each.ratio, each.ours.seconds, each.peer.seconds
        ends += [low := min(peer) / max(ours), high := max(peer) / min(ours)]
        colour = "#c0392b" if ratio < 1 else "#e0a030" if ratio < 2 else "#2a76b8"
        axes.barh(place, ratio - 1, 0.72, left=1, color=colour)
        axes.hlines(place, low, high, "#222222", linewidth=0.8)
        text = f"{report.rounded(ratio)}x {each.peer.library}"
        axes.annotate(text, (max(high, 1), place), (4, 0), textcoords="offset points", va="center", size=7.5)
    axes.axvline(1, color="#222222", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS])
    axes.set_xlim(min(ends) / 1.1, max(ends) * (max(ends) / min(ends)) ** 0.2)  # with room for a label
    axes.set_yticks(range(len(shown)), [report.label(each) for each in shown])
    axes.set_ylim(-0.7, len(shown) - 0.3)
    axes.minorticks_off()
    axes.tick_params(labelsize=8, length=0, labeltop=True)
    axes.grid(axis="x", color="#dddddd", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    title = "gpuboost's speed over the fastest peer's: median and range"
    figure.suptitle(f"{title}\n{report.hardware(record.machine)}\n{report.means(shown)}", size=9.5, wrap=True)
    figure.savefig(path, dpi=130)
