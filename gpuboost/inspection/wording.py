"""Splits and numbers, rounded for people to read."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.inspection.features import FeatureView, Number
from gpuboost.inspection.view import NodeView, SplitView

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-5, 1e16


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
