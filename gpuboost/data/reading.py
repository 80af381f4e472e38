"""Reading the arguments of an estimator's `fit` into a Dataset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.table import Schema, read_table
from gpuboost.data.targets import (
    check_magnitudes,
    read_any_weights,
    read_classes,
    read_columns,
    read_group_starts,
    read_margins,
    read_weights,
    row_weights,
)
from gpuboost.data.training import read_dense_table, without_blank_lines, without_weightless_categories

Labels = tuple[np.ndarray, Sequence[np.ndarray]]  # a Dataset's `labels` and `classes`
LabelReader = Callable[[Any, int, str], Labels]  # of y, the number of rows, and y's name in messages


def numeric_labels(y: Any, n_rows: int, name: str) -> Labels:
    """One target or several."""
    return read_columns(y, n_rows, name), ()


def class_labels(y: Any, n_rows: int, name: str) -> Labels:
    """One target of two classes or more."""
    classes, codes = read_classes(y, n_rows)
    return codes, [classes]


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    base_margin: Any = None,
    group: Any = None,
    qid: Any = None,
    *,
    read_labels: LabelReader = numeric_labels,
    schema: Schema | None = None,
    whose: str = "",
    **options: Any,
) -> Dataset:
    """As XGBoost takes them. `whose` follows each name in messages, and `options` go to `read_table`."""
    X, y, sample_weight = without_blank_lines(X, y, sample_weight)
    table = read_table(X, f"X{whose}", schema, keeps_columns=True, **options)
    n_rows = len(table.values)
    labels, classes = read_labels(y, n_rows, f"y{whose}")
    starts = read_group_starts(group, qid, n_rows, whose)
    weights = read_any_weights(sample_weight, n_rows, f"sample_weight{whose}")
    if weights is not None:
        weights = row_weights(weights, starts, n_rows, f"sample_weight{whose}")
    check_magnitudes(labels, weights, whose)
    margins = read_margins(base_margin, n_rows, f"base_margin{whose}")
    if schema is None and table.categories:
        table = without_weightless_categories(table, weights)
    return Dataset(table, labels, weights, margins, starts, classes=classes)


def read_dense_dataset(
    X: Any, y: Any, sample_weight: Any, read_labels: LabelReader, schema: Schema | None = None, **options: Any
) -> Dataset:
    """As scikit-learn takes them, for the families that read single values of a table as their trees grow."""
    X, y, sample_weight = without_blank_lines(X, y, sample_weight)
    table = read_dense_table(X, schema, **options)
    labels, classes = read_labels(y, len(table.values), "y")
    weights = read_weights(sample_weight, len(labels))
    if schema is None and table.categories:
        table = without_weightless_categories(table, weights)
    return Dataset(table, labels, weights, classes=classes)
