"""Features in the user's terms: names, the values of categories, and thresholds with their origins added."""

import math
import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpuboost.data.schema import Schema

FilePath = str | os.PathLike[str]
Number = float | int | Decimal  # the last two where a float64 would round

_MAP_LINE = re.compile(r"\s*(\d+)\s+(.+?)\s+(q|float|c|i|int)\s*")
_SECOND_DIGITS = 9


@dataclass(frozen=True)
class FeatureView:
    schema: Schema
    names: Sequence[Any] | None = None  # in place of the schema's
    integers: frozenset[int] = frozenset()  # the features that a feature map says hold only those

    def renamed(self, names: Sequence[Any] | None) -> Self:
        if names is None:
            return self
        if isinstance(names, str) or len(names) != self.schema.n_features:
            raise ValueError(f"feature_names must hold {self.schema.n_features} names, got {names!r}.")
        return replace(self, names=list(names))

    def mapped(self, fmap: FilePath | None) -> Self:
        """With the names and types of XGBoost's feature map, whose lines are an index, a name and a type."""
        if not fmap:
            return self
        lines = [line for line in Path(fmap).expanduser().read_text("utf-8-sig").split("\n") if line.strip()]
        names, integers = [], set()
        for index, line in enumerate(lines):
            fields = _MAP_LINE.fullmatch(line)
            if fields is None or int(fields[1]) != index:
                raise ValueError(
                    f"The feature map {fmap} must go on with {index}, a name, and one of the types q, float, "
                    f"int, i and c, but has {line!r}."
                )
            names.append(fields[2])
            if fields[3] in ("i", "int"):
                integers.add(index)
        if not len(names) == len(set(names)) == self.schema.n_features:
            raise ValueError(
                f"The feature map {fmap} must give {self.schema.n_features} different names, but has "
                f"{len(set(names))} in {len(names)} lines."
            )
        return replace(self, names=names, integers=frozenset(integers))

    def name(self, feature: int, unnamed: str = "f{}") -> str:
        names = self.names or self.schema.feature_names
        return str(names[feature]) if names else unnamed.format(feature)

    def category_values(self, feature: int, codes: np.ndarray) -> list[Any]:
        """Numbers, booleans or text. A model from XGBoost may know only the codes."""
        known = self.schema.categories.get(feature)
        values = codes if known is None else known[codes[codes < len(known)]]
        return (values.astype(str) if values.dtype.kind in "Mm" else values).tolist()

    def first_above(self, feature: int, threshold: float) -> Number:
        """The least value that goes right, so that `x < result` is the split's `x <= threshold`."""
        if feature in self.schema.origins and math.isfinite(threshold):
            return self._first_tick_above(feature, threshold)
        if feature in self.integers and math.isfinite(threshold):
            return math.floor(threshold) + 1
        return math.nextafter(threshold, math.inf)

    def last_below(self, feature: int, threshold: float) -> Number:
        """The greatest value that goes left."""
        if feature not in self.schema.origins or not math.isfinite(threshold):
            return threshold
        tick = Decimal(1).scaleb(-_SECOND_DIGITS) if feature in self.schema.times else 1
        return self._first_tick_above(feature, threshold) - tick

    def _first_tick_above(self, feature: int, threshold: float) -> int | Decimal:
        """Among whole numbers or nanoseconds, each rounded as `data.numbers.as_floats` would."""
        is_time = feature in self.schema.times
        per_unit = 10**_SECOND_DIGITS if is_time else 1
        near, reach = int(Fraction(threshold) * per_unit), int(math.ulp(threshold) * per_unit) + 2
        ticks = range(near - 2 * reach, near + 2 * reach)
        place = bisect_right(ticks, threshold, key=lambda tick: tick // per_unit + tick % per_unit / per_unit)
        first = ticks[place] + int(self.schema.origins[feature]) * per_unit
        return Decimal(first).scaleb(-_SECOND_DIGITS) if is_time else first
