"""Splits and numbers, rounded for people to read, and a whole tree as scikit-learn's `export_text`."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.inspection.features import FeatureView, Number
from gpuboost.inspection.methods import view_of
from gpuboost.inspection.view import ModelView, NodeView, SplitView
from gpuboost.training.params import check_number

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-5, 1e16


def export_text(
    decision_tree: Any,
    *,
    tree_idx: int = 0,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a tree, or of tree `tree_idx` of any other model, down to `max_depth`.

    `spacing` is the width of an indent. `show_weights` adds each class's weight to a leaf.
    """
    check_number("spacing", spacing, "[1, inf)", Integral)
    check_number("decimals", decimals, "[0, inf)", Integral)
    view = view_of(decision_tree).named(None, feature_names)
    nodes, names = view.nodes(tree_idx), class_names_of(view, class_names)
    limit = len(nodes) if max_depth is None else check_number("max_depth", max_depth, "[0, inf)", Integral)
    splits = [node for node in nodes if node.depth <= limit]
    wording = Wording(view.features, splits, "feature_{}", decimals, keeps_zeros=True)

    heights: dict[int, int] = {}
    for node in reversed(nodes):
        heights[node.number] = 1 + (max(heights[node.split.yes], heights[node.split.no]) if node.split else 0)

    lines: list[tuple[int, str]] = []
    ways_in: dict[int, str] = {}
    for node in (node for node in nodes if node.depth <= limit + 1):
        if node.depth:
            lines.append((node.depth - 1, ways_in[node.number]))
        if node.split is None:
            lines.append((node.depth, _answer(view, node, names, decimals, show_weights)))
        elif node.depth > limit:
            lines.append((node.depth, f"truncated branch of depth {heights[node.number]}"))
        else:
            ways_in[node.split.yes] = wording.condition(node.split, True)
            ways_in[node.split.no] = wording.condition(node.split, False)
    indent, branch = "|" + " " * spacing, "|" + "-" * spacing
    return "".join(f"{indent * depth}{branch} {text}\n" for depth, text in lines)


def _answer(
    view: ModelView, leaf: NodeView, names: list[list[str]], decimals: int, show_weights: bool
) -> str:
    def listed(numbers: Any) -> str:
        return f"[{', '.join(rounded(float(number), decimals, keeps_zeros=True) for number in numbers)}]"

    if not names:
        return f"value: {listed(view.value(leaf))}"
    weights = " ".join(listed(each * view.trees.cover[leaf.place]) for each in view.class_shares(leaf))
    return f"weights: {weights} " * show_weights + f"class: {likeliest(view, leaf, names)}"


def on_one_line(value: Any) -> str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def rounded(number: Number, decimals: int, keeps_zeros: bool = False) -> str:
    """With `decimals` places, or more if a small number would otherwise have under two digits."""
    if isinstance(number, int):
        return str(number)
    size = abs(float(number))
    if size and not _SMALLEST_PLAIN <= size < _LARGEST_PLAIN:
        return f"{number:.{max(decimals, 1)}e}"
    if size and decimals:
        decimals = max(decimals, 1 - math.floor(math.log10(size)))
    text = f"{number:z.{decimals}f}"
    return text if keeps_zeros or not decimals else text.rstrip("0").rstrip(".")


def _strict_bound(threshold: float, decimals: int) -> float | None:
    """The `s` of `float32(x) < s`, XGBoost's test, if `x <= threshold` is that and would round to it."""
    with np.errstate(over="ignore"):
        below, above = np.array([threshold, math.nextafter(threshold, math.inf)], np.float32).tolist()
    return above if below < above and above - threshold < 10.0**-decimals / 2 else None


class Wording:
    """The splits of one tree. A feature gets as many decimals as tell its thresholds apart."""

    def __init__(
        self,
        features: FeatureView,
        nodes: Sequence[NodeView],
        unnamed: str,
        decimals: int,
        keeps_zeros: bool = False,
    ) -> None:
        self._features, self._unnamed = features, unnamed
        thresholds = defaultdict(set)
        for split in (node.split for node in nodes):
            if split is not None and split.threshold is not None:
                thresholds[split.feature].add(split.threshold)
        self._texts: dict[int, dict[float, str]] = {}
        # Rows often lie on XGBoost's thresholds, so rounding must not put those on the other side.
        self._strict: dict[int, dict[float, float]] = defaultdict(dict)
        for feature, values in thresholds.items():
            bounds = {value: features.last_below(feature, value) for value in values}
            if feature not in features.schema.origins:
                self._strict[feature] = {
                    t: s for t in values if (s := _strict_bound(t, decimals)) is not None
                }
            bounds |= self._strict[feature]
            # Nanoseconds are why a time has an origin.
            places = max(decimals, 9) if feature in features.schema.origins else decimals
            n_distinct = len(set(bounds.values()))
            while len({rounded(bound, places) for bound in bounds.values()}) < n_distinct:
                places += 1
            unit = " s" if feature in features.schema.times else ""
            self._texts[feature] = {
                value: rounded(bound, places, keeps_zeros) + unit for value, bound in bounds.items()
            }

    def condition(self, split: SplitView, is_met: bool, most_categories: int | None = None) -> str:
        name = on_one_line(self._features.name(split.feature, self._unnamed))
        if split.threshold is not None:
            signs = ("<", ">=") if split.threshold in self._strict[split.feature] else ("<=", "> ")
            return f"{name} {signs[not is_met]} {self._texts[split.feature][split.threshold]}"
        if split.categories is None:
            return f"{name} is {'present' if is_met else 'missing'}"
        shown = [on_one_line(value) for value in split.categories[:most_categories]]
        shown = [f'"{text}"' if "," in text else text for text in shown]
        if n_hidden := len(split.categories) - len(shown):
            shown.append(f"and {n_hidden:,} more")
        return f"{name} {'in' if is_met else 'not in'} {{{', '.join(shown)}}}"


def class_names_of(view: ModelView, given: Sequence[Any] | bool | None) -> list[list[str]]:
    """Those of each target. `given` replaces the labels, or as False leaves them out."""
    if given is False:
        return []
    if given is None or given is True:
        return [[on_one_line(label) for label in classes.tolist()] for classes in view.classes]
    if [len(classes) for classes in view.classes] != [len(given)]:
        counts = " and ".join(str(len(classes)) for classes in view.classes) or "no"
        raise ValueError(f"class_names has {len(given)} names, but this model's trees hold {counts} classes.")
    return [[on_one_line(name) for name in given]]


def likeliest(view: ModelView, node: NodeView, names: list[list[str]]) -> str:
    pairs = zip(names, view.class_shares(node), strict=True)
    return ", ".join(of_target[shares.argmax()] for of_target, shares in pairs)
