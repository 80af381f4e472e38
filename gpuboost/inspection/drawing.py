"""Drawing with matplotlib: where to draw, how to keep a user's names plain, legible text, and a tree."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuboost.inspection.diagram import FAINT, Box, TreeStyle

try:
    from matplotlib import font_manager, pyplot
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.patches import FancyBboxPatch
    from matplotlib.text import Text
    from matplotlib.textpath import text_to_path
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib") from error

_INK = "#1F2328"
_HEADING, _DETAIL, _ANSWER = 10.0, 8.5, 7.5  # font sizes
_LINE, _PADDING, _GAP = 12.0, 5.0, 8.0
_BETWEEN_ROWS, _BETWEEN_COLUMNS = 36.0, 70.0
_SMALLEST_INCHES, _LARGEST_INCHES = (3.0, 1.5), 60.0
_PAGE = np.array([900.0, 900.0])  # about what a screen shows of a new figure


def _waiting_axes(given: Axes | None) -> Axes | None:
    """The given axes, else the current ones if they are blank."""
    if given is None and pyplot.get_fignums() and not (pyplot.gcf().axes and pyplot.gca().has_data()):
        return pyplot.gca()
    return given


def axes_for(given: Axes | None, inches: tuple[float, float]) -> Axes:
    return _waiting_axes(given) or pyplot.subplots(figsize=inches, layout="constrained")[1]


def plain_text(texts: Iterable[str]) -> dict[str, Any]:
    """Properties under which `$` is no formula, and other installed fonts supply what the usual one lacks."""
    usual = font_manager.FontProperties()
    families = list(usual.get_family())
    lacking = set(map(ord, "".join(texts))) - _characters(font_manager.findfont(usual))
    regular_first = sorted(font_manager.fontManager.ttflist, key=lambda f: (f.weight != 400, f.name))
    for font in regular_first if lacking else ():
        # The last resort has a placeholder for every character.
        if not font.name.startswith("Last Resort") and (found := lacking & _characters(font.fname)):
            families.append(font.name)
            if not (lacking := lacking - found):
                break
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def finish_chart(ax: Axes, title: str | None, xlabel: str | None, ylabel: str | None) -> None:
    for label, text in [(ax.title, title), (ax.xaxis.label, xlabel), (ax.yaxis.label, ylabel)]:
        if text is not None:
            label.set(text=text, fontfamily=plain_text([text])["fontfamily"])
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)


@cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except OSError:  # matplotlib's list of fonts outlives the fonts
        return frozenset()


class _TreeLayout(NamedTuple):
    centres: dict[int, np.ndarray]
    forward: np.ndarray  # from a parent to its children
    low: np.ndarray  # the corners of the whole
    high: np.ndarray

    def zoom(self, room: np.ndarray) -> float:
        return min(1.0, *(room / (self.high - self.low)))


def draw_tree(boxes: Mapping[int, Box], style: TreeStyle, ax: Axes | None, fontsize: float | None) -> Axes:
    """The axes' data coordinates are points at a font size of 10."""
    font = plain_text(line for box in boxes.values() for line in box.heading + box.details)
    sizes = _sizes(boxes, font["fontfamily"])
    ax = _waiting_axes(ax)
    if style.rankdir is None:
        down, across = (_lay_out(boxes, sizes, direction) for direction in ("TB", "LR"))
        room = _PAGE if ax is None else np.array(ax.bbox.size) * 72 / ax.figure.dpi
        centres, forward, low, high = across if across.zoom(room) > 1.5 * down.zoom(room) else down
    else:
        centres, forward, low, high = _lay_out(boxes, sizes, style.direction)
    inches = (high - low) / 72 * (fontsize or _HEADING) / _HEADING
    inches = np.maximum(inches * min(1, _LARGEST_INCHES / inches.max()) + (0.1, 0.4), _SMALLEST_INCHES)
    ax = axes_for(ax, tuple(inches))

    texts, lines, colours = [], [], []
    font |= {"ha": "center", "va": "center", "clip_on": True, "in_layout": False}
    backing = {"facecolor": ax.figure.get_facecolor(), "edgecolor": "none", "boxstyle": "square,pad=0.1"}
    for number, box in boxes.items():
        centre, size = centres[number], sizes[number]
        outline = f"round,pad=0,rounding_size={4 if style.rounded else 0}"
        ax.add_patch(
            FancyBboxPatch(centre - size / 2, size[0], size[1], outline, fc=box.colour, ec=FAINT, lw=0.6)
        )
        for row, (line, points) in enumerate(_lines(box)):
            y = centre[1] + size[1] / 2 - _PADDING - (row + 0.5) * _LINE
            texts.append(ax.text(centre[0], y, line, size=points, color=_INK, **font))
        for target, answer, colour in box.arrows:
            start, end = centre + forward * size / 2, centres[target] - forward * sizes[target] / 2
            path, (x, y) = _elbow(start, end, forward)
            lines.append(path)
            colours.append(colour)
            texts.append(ax.text(x, y, answer, size=_ANSWER, color=colour, bbox=backing, **font))
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.8, zorder=0.5))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    ax.add_artist(_FontScaler(texts, fontsize))
    return ax


class _FontScaler(Artist):
    """Drawn first, it makes the text fit its boxes, however the figure has been resized or zoomed."""

    zorder = -1

    def __init__(self, texts: list[Text], fontsize: float | None) -> None:
        super().__init__()
        self._sizes, self._fontsize = [(text, float(text.get_fontsize())) for text in texts], fontsize
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        assert self.axes is not None
        (left, _), (right, _) = self.axes.transData.transform([(0, 0), (1, 0)])
        scale = (right - left) / renderer.points_to_pixels(1.0)
        scale = scale if self._fontsize is None else min(scale, self._fontsize / _HEADING)
        for text, size in self._sizes:
            text.set_fontsize(max(size * scale, 1))


def _lines(box: Box) -> list[tuple[str, float]]:
    return [(line, _HEADING) for line in box.heading] + [(line, _DETAIL) for line in box.details]


def _sizes(boxes: Mapping[int, Box], families: list[str]) -> dict[int, np.ndarray]:
    @cache
    def width(line: str, points: float) -> float:
        font = font_manager.FontProperties(family=families, size=points)
        return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]

    return {
        number: np.array([1.04 * max(width(*line) for line in lines), len(lines) * _LINE]) + 2 * _PADDING
        for number, box in boxes.items()
        if (lines := _lines(box))
    }


def _lay_out(boxes: Mapping[int, Box], sizes: Mapping[int, np.ndarray], direction: str) -> _TreeLayout:
    forward = np.array({"TB": (0, -1), "BT": (0, 1), "LR": (1, 0), "RL": (-1, 0)}[direction])
    along = int(forward[0] == 0)
    sideways, between = (np.array((1, 0)), _BETWEEN_ROWS) if along else (np.array((0, -1)), _BETWEEN_COLUMNS)
    across = _centres_across(boxes, {number: size[1 - along] for number, size in sizes.items()}, _GAP)
    lengths = np.zeros(max(box.depth for box in boxes.values()) + 1)
    np.maximum.at(lengths, [box.depth for box in boxes.values()], [sizes[number][along] for number in boxes])
    starts = np.cumsum(lengths + between) - lengths
    centres = {
        number: forward * (starts[box.depth] + sizes[number][along] / 2) + sideways * across[number]
        for number, box in boxes.items()
    }
    corners = np.array([centres[number] + side * sizes[number] / 2 for number in boxes for side in (-1, 1)])
    return _TreeLayout(centres, forward, corners.min(axis=0) - _GAP, corners.max(axis=0) + _GAP)


def _centres_across(boxes: Mapping[int, Box], breadths: Mapping[int, float], gap: float) -> dict[int, float]:
    """Each box's centre along its level: midway between its children, whose subtrees tuck in closely."""
    # A subtree's outline is the first and the last point that it takes on each level, from its root's centre.
    outlines: dict[int, np.ndarray] = {}
    spreads: dict[int, float] = {}
    for number, box in reversed(list(boxes.items())):
        outline = np.array([[-0.5, 0.5]]) * breadths[number]
        if box.arrows:
            first, second = (outlines.pop(arrow.target) for arrow in box.arrows)
            n_shared = min(len(first), len(second))
            spread = spreads[number] = ((first[:n_shared, 1] - second[:n_shared, 0]).max() + gap) / 2
            first, second = first - spread, second + spread
            shared = np.column_stack([first[:n_shared, 0], second[:n_shared, 1]])
            outline = np.concatenate([outline, shared, first[n_shared:], second[n_shared:]])
        outlines[number] = outline

    centres = {next(iter(boxes)): 0.0}
    for number, box in boxes.items():
        for arrow, side in zip(box.arrows, (-1, 1), strict=False):
            centres[arrow.target] = centres[number] + side * spreads[number]
    return centres


def _elbow(start: np.ndarray, end: np.ndarray, forward: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line that forks soon after the parents' level, and the middle of its last stretch."""
    last_stretch = forward * ((_BETWEEN_COLUMNS if forward[0] else _BETWEEN_ROWS) - 10)
    bend = end - last_stretch
    return np.array([start, np.where(forward, bend, start), bend, end]), end - last_stretch / 2
