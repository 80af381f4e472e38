"""Reading the arguments of an XGB estimator's `fit` into matrices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuboost.data.table import Schema, Table, read_table
from gpuboost.data.targets import check_magnitudes
from gpuboost.data.training import without_blank_lines
from gpuboost.native.matrix import DMatrix
from gpuboost.training.member_draws import hold_out
from gpuboost.training.params import check_number
from gpuboost.training.xgb.row_info import read_any_weights, read_group_starts, read_margins, row_weights
from gpuboost.training.xgb.rows import Rows

EvalSets = Sequence[tuple[Any, Any]] | None
Verbose = bool | int | Literal["scores"] | None
LabelReader = Callable[[Any, int, str], np.ndarray]


class Given(NamedTuple):
    """One table and what goes with it, as the user gave them."""

    X: Any
    y: Any
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None

    def is_same_as(self, other: "Given") -> bool:
        return all(mine is theirs for mine, theirs in zip(self, other, strict=True))

    def without_blank_lines(self) -> "Given":
        X, y, weight = without_blank_lines(self.X, self.y, self.weight)
        return self._replace(X=X, y=y, weight=weight)


class Matrices(NamedTuple):
    """What `fit` hands to `train`."""

    training: Any
    watched: list[Any]
    has_weights: bool
    fitted: dict[str, Any]  # attributes for the estimator, once training has ended


def read_eval_sets(eval_set: EvalSets, lists: Mapping[str, Sequence[Any] | None]) -> list[Given]:
    """`lists` hold the further fields of Given, in its order, with an entry for each eval set."""
    pairs = [] if eval_set is None else list(eval_set)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
    for name, entries in lists.items():
        if entries is not None and len(entries) != len(pairs):
            raise ValueError(f"{name} has {len(entries)} entries, but eval_set has {len(pairs)}.")
    further = [[None] * len(pairs) if entries is None else entries for entries in lists.values()]
    return [Given(*pair, *rest) for pair, *rest in zip(pairs, *further, strict=True)]


def read_rows(table: Table, labels: np.ndarray, given: Given, whose: str = "") -> Rows:
    n_rows = len(labels)
    starts = read_group_starts(given.group, given.qid, n_rows, whose)
    weights = read_any_weights(given.weight, n_rows, f"sample_weight{whose}")
    if weights is not None:
        weights = row_weights(weights, starts, n_rows, f"sample_weight{whose}")
    check_magnitudes(labels, weights, whose)
    margins = read_margins(given.base_margin, n_rows, f"base_margin{whose}")
    return replace(Rows.of(table), labels=labels, weights=weights, margins=margins, group_starts=starts)


def read_eval_rows(given: Given, name: str, schema: Schema, read_labels: LabelReader) -> Rows:
    given = given.without_blank_lines()
    table = read_table(given.X, f"X of {name}", schema, keeps_columns=True)
    return read_rows(table, read_labels(given.y, len(table.values), f"y of {name}"), given, f" of {name}")


def split_off(rows: Rows, fraction: float, seed: int, by_class: bool) -> tuple[Rows, Rows]:
    """The rows to train on, and those to hold out."""
    fraction = check_number("validation_fraction", fraction, "(0, 1)")
    dataset = rows.dataset()
    labels, weights, starts = dataset.labels, dataset.weights, dataset.group_starts
    starts = np.arange(len(rows) + 1) if starts is None else starts
    firsts = starts[:-1]
    counted = np.arange(len(firsts)) if weights is None else np.flatnonzero(weights[firsts])
    strata = labels[firsts[counted]] if by_class and labels.ndim == 1 else np.zeros(len(counted))
    is_held = np.zeros(len(firsts), bool)
    is_held[counted] = hold_out(seed, strata, fraction)
    if not is_held.any():
        raise ValueError(
            f"validation_fraction can hold out none of the {len(counted)} sample(s) or group(s)."
        )
    is_held = is_held.repeat(np.diff(starts))
    return rows.part(np.flatnonzero(~is_held)), rows.part(np.flatnonzero(is_held))


def temporary(rows: Rows) -> DMatrix:
    matrix = DMatrix.of(rows)
    matrix._is_temporary = True
    return matrix
