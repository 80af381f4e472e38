"""LibSVM text as XGBoost reads it. A line is `label[:weight] [qid:query] index:value ... [# comment]`."""

import bz2
import gzip
import os
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuboost.data.limits import MAX_FEATURES

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_MOST_QUOTED = 40


class LibsvmRows(NamedTuple):
    table: csr_array
    labels: np.ndarray
    weights: np.ndarray | None
    queries: np.ndarray | None


def read_libsvm(path: str, first_index: int | None) -> LibsvmRows:
    """`first_index` is that of the first column. None stands for 1, unless some index is 0."""
    lines = _Lines(first_index or 0)
    with _OPENERS.get(os.path.splitext(path)[1], open)(
        path, "rt", encoding="utf-8-sig", errors="replace"
    ) as file:
        for number, line in enumerate(file, 1):
            if fields := line.partition("#")[0].split():
                try:
                    lines.add(fields)
                except ValueError as error:
                    raise ValueError(f"Cannot read line {number:,} of {path} as LibSVM: {error}.") from None
    indices = np.asarray(lines.indices)
    indices -= int(indices.all()) if first_index is None else first_index
    shape = (len(lines.labels), int(indices.max(initial=0)) + 1)
    table = csr_array((np.asarray(lines.values), indices, np.asarray(lines.row_starts)), shape=shape)
    table.sort_indices()
    weights, queries = (np.asarray(each) if each else None for each in (lines.weights, lines.queries))
    return LibsvmRows(table, np.asarray(lines.labels), weights, queries)


class _Lines:
    def __init__(self, least_index: int) -> None:
        self._least_index = least_index
        self.labels, self.weights, self.values = array("d"), array("d"), array("d")
        self.queries, self.indices, self.row_starts = array("q"), array("i"), array("q", [0])

    def add(self, fields: list[str]) -> None:
        self._parse(fields)
        row = self.indices[self.row_starts[-1] :]
        self.row_starts.append(len(self.indices))
        if row and not self._least_index <= min(row) <= max(row) < MAX_FEATURES + self._least_index:
            index = min(row) if min(row) < self._least_index else max(row)
            raise ValueError(
                f"index {index} is not in [{self._least_index}, {MAX_FEATURES + self._least_index:,})"
            )
        if len(set(row)) < len(row):
            indices, counts = np.unique(row, return_counts=True)
            raise ValueError(f"index {indices[counts.argmax()]} comes more than once. Keep one of its values")
        for parts, fault in ((self.weights, "labels have a weight"), (self.queries, "lines have a qid")):
            if len(parts) not in (0, len(self.labels)):
                raise ValueError(f"only some {fault}. Give one to all of them, or to none")

    def _parse(self, fields: list[str]) -> None:
        field, first = fields[0], 1
        try:
            label, colon, weight = field.partition(":")
            self.labels.append(float(label))
            if colon:
                self.weights.append(float(weight))
            if len(fields) > 1 and (field := fields[1]).startswith("qid:"):
                self.queries.append(int(field.removeprefix("qid:")))
                first = 2
            for field in fields[first:]:
                index, _, value = field.partition(":")
                self.indices.append(int(index))
                self.values.append(float(value))
        except (ValueError, OverflowError):
            raise ValueError(
                f"{field[:_MOST_QUOTED]!r} does not fit the form 'label[:weight] [qid:query] index:value ...'"
            ) from None
