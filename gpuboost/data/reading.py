"""Reading the arguments of an estimator's `fit` into a Dataset."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.memory import require_host_memory
from gpuboost.data.dataset import Dataset
from gpuboost.data.sparse import narrowed
from gpuboost.data.table import Schema, Table, conform, read_table
from gpuboost.data.targets import (
    check_magnitudes,
    read_any_weights,
    read_class_weights,
    read_classes,
    read_columns,
    read_group_starts,
    read_margins,
    read_numbers,
    read_weights,
    row_weights,
)

_BIN_BYTES = 2
_ROWS_TO_RANK = 100  # per category, on average. With fewer, a ranking would leak each row's own label.
_PRIOR_ROWS = 20  # of the mean label, which keep a rare category away from both ends

Targets = tuple[np.ndarray, Sequence[np.ndarray]]  # a Dataset's `labels` and `classes`
LabelReader = Callable[[Any, int, str], Targets]  # of y, the number of rows, and y's name in messages


def numeric_labels(y: Any, n_rows: int, name: str) -> Targets:
    """One target or several."""
    return read_columns(y, n_rows, name), ()


def class_labels(y: Any, n_rows: int, name: str) -> Targets:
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
    X: Any,
    y: Any,
    sample_weight: Any,
    read_labels: LabelReader,
    schema: Schema | None = None,
    *,
    ranking_part: Callable[[Dataset], Dataset] | None = None,
    **options: Any,
) -> Dataset:
    """As scikit-learn's ensembles take them. `options` go to `read_table`.

    `ranking_part` takes the rows whose labels may put the categories in order.
    """
    X, y, sample_weight = without_blank_lines(X, y, sample_weight)
    table = _read_dense_table(X, schema, **options)
    labels, classes = read_labels(y, len(table.values), "y")
    weights = read_weights(sample_weight, len(labels))
    dataset = Dataset(table, labels, weights, classes=classes)
    if schema is not None or not table.categories:
        return dataset
    if ranking_part is not None:
        return _with_ranked_categories(dataset, rows=ranking_part(dataset).rows)
    return dataset.with_table(without_weightless_categories(table, weights))


def read_tree_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    is_classifier: bool,
    schema: Schema | None = None,
    *,
    keeps_order: bool,
    class_weight: Any = None,
    balances_weights: bool = False,
) -> Dataset:
    """As scikit-learn's trees take them: the labels are (n_rows, n_targets), and there may be one class.

    A `class_weight` of "balanced" evens out the classes' rows; with `balances_weights`, their weights.
    """
    X, y, sample_weight = without_blank_lines(X, y, sample_weight)
    table = _read_dense_table(X, schema)
    n_rows = len(table.values)
    y = y if y is None or isinstance(y, np.ma.MaskedArray) else np.asarray(to_host(y))
    columns = list(y.T) if np.ndim(y) == 2 and y.shape[1] > 1 else [y]
    weights = read_weights(sample_weight, n_rows)
    if is_classifier:
        classes, codes = zip(*(read_classes(column, n_rows, least=1) for column in columns), strict=True)
    else:
        classes, codes = (), tuple(read_numbers(column, n_rows) for column in columns)
    labels = np.stack(codes, axis=1)
    if class_weight is not None:
        weights = read_class_weights(class_weight, labels, classes, weights, balances_weights)
    check_magnitudes(labels, weights)
    dataset = Dataset(table, labels, weights, classes=classes)
    return _with_ranked_categories(dataset, keeps_order) if schema is None and table.categories else dataset


def without_blank_lines(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Polars reads each blank line of a CSV file as a row of nulls, where pandas skips it."""
    if not nw.dependencies.is_polars_dataframe(X) or not nw.dependencies.is_polars_series(y):
        return X, y, sample_weight
    if len(y) != len(X) or not 0 < y.null_count() < len(y):
        return X, y, sample_weight
    is_kept = y.is_not_null()
    for column in X.iter_columns():
        is_kept |= column.is_not_null()
    if np.shape(sample_weight) == (len(X),):
        sample_weight = np.asarray(to_host(sample_weight))[is_kept.to_numpy()]
    return X.filter(is_kept), y.filter(is_kept), sample_weight


def _read_dense_table(X: Any, schema: Schema | None, **options: Any) -> Table:
    """For the families that read single values of a table as their trees grow."""
    table = read_table(X, schema=schema, **options)
    if not table.kind.is_sparse:
        return table
    values = narrowed(table.values)
    n_rows, n_features = values.shape
    require_host_memory(
        n_rows * n_features * (values.dtype.itemsize + _BIN_BYTES),
        f"This estimator trains on a dense copy of a sparse X, which at {n_rows:,} by {n_features:,}",
        "Select fewer columns, or use XGBClassifier, XGBRegressor or their XGBRF forests, which stay sparse.",
    )
    return table._replace(values=values.to_dense())


def without_weightless_categories(table: Table, weights: np.ndarray | None) -> Table:
    """A category that only rows of weight 0 hold must count as unseen, as it would without those rows."""
    if weights is None or weights.all():
        return table
    return _keeping(table, _weighted_categories(table, weights))


def _with_ranked_categories(
    dataset: Dataset, keeps_order: bool = False, rows: np.ndarray | None = None
) -> Dataset:
    """As `without_weightless_categories`, for trees that cut a column's codes as if they were numbers.

    Categories are put in the order of their mean label, in which the best set of them is one cut away.
    Only the labels of `rows` count, if those are given.
    """
    table, labels, weights = dataset.table, dataset.labels.ravel(), dataset.weights
    seen = _weighted_categories(table, weights)
    if rows is not None:
        weights = np.bincount(rows, None if weights is None else weights[rows], len(labels))
    if not keeps_order and dataset.n_targets == 1 and dataset.n_classes in ((), (2,)):
        for index in seen.keys() - table.ordered:
            if len(seen[index]) > 2:
                seen[index] = _ranked(seen[index], _codes(table, index), labels, weights)
    return dataset.with_table(_keeping(table, seen))


def _ranked(
    seen: np.ndarray, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    weights = np.ones(len(codes)) if weights is None else weights
    rows = np.flatnonzero((codes == codes) & (weights > 0))
    if len(rows) < _ROWS_TO_RANK * len(seen):
        return seen
    codes, weights = codes[rows].astype(np.intp), weights[rows]
    totals, sums = (
        np.bincount(codes, each, seen[-1] + 1)[seen] for each in (weights, weights * labels[rows])
    )
    whole = math.fsum(totals)
    excess = sums - totals * (math.fsum(sums) / whole)
    return seen[np.argsort(excess / (totals + _PRIOR_ROWS * whole / len(rows)), kind="stable")]


def _weighted_categories(table: Table, weights: np.ndarray | None) -> dict[int, np.ndarray]:
    """The codes that rows of positive weight hold."""
    if weights is None or weights.all():
        return {index: np.arange(len(categories)) for index, categories in table.categories.items()}
    columns = ((index, _codes(table, index)[weights > 0]) for index in table.categories)
    return {index: np.unique(codes[codes == codes]).astype(np.intp) for index, codes in columns}


def _keeping(table: Table, codes: dict[int, np.ndarray]) -> Table:
    categories = {index: known[codes[index]] for index, known in table.categories.items()}
    return conform(table, table.schema("")._replace(categories=categories))


def _codes(table: Table, index: int) -> np.ndarray:
    return to_host(table.kind.dense_columns([index]))[:, 0]
