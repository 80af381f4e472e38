"""What the plots share: where to draw, and how to keep a user's names plain, legible text."""

from collections.abc import Iterable
from functools import cache
from typing import Any

try:
    from matplotlib import font_manager, pyplot
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install matplotlib") from error

INK, FAINT = "#1F2328", "#5F6670"


def waiting_axes(given: Axes | None) -> Axes | None:
    """The given axes, else the current ones if they are blank."""
    if given is None and pyplot.get_fignums() and not (pyplot.gcf().axes and pyplot.gca().has_data()):
        return pyplot.gca()
    return given


def axes_for(given: Axes | None, inches: tuple[float, float]) -> Axes:
    return waiting_axes(given) or pyplot.subplots(figsize=inches, layout="constrained")[1]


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
