"""Reading the table of a fit, whose coding may depend on the weights."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.backends.memory import require_host_memory
from gpuboost.backends.tables import kind_of
from gpuboost.data.sparse import narrowed
from gpuboost.data.supervision import Supervision
from gpuboost.data.table import Schema, Table, conform, read_table

_BIN_BYTES = 2
_ROWS_TO_RANK = 100  # per category, on average. With fewer, a ranking would leak each row's own label.
_PRIOR_ROWS = 20  # of the mean label, which keep a rare category away from both ends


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


def read_dense_table(X: Any, schema: Schema | None = None, **options: Any) -> Table:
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


def with_ranked_categories(table: Table, supervision: Supervision, keeps_order: bool = False) -> Table:
    """As `without_weightless_categories`, for trees that cut a column's codes as if they were numbers.

    Categories are put in the order of their mean label, in which the best set of them is one cut away.
    """
    labels, classes, weights = supervision
    seen = _weighted_categories(table, weights)
    if not keeps_order and labels.shape[1] == 1 and all(len(each) == 2 for each in classes):
        for index in seen.keys() - table.ordered:
            if len(seen[index]) > 2:
                seen[index] = _ranked(seen[index], host_column(table.values, index), labels[:, 0], weights)
    return _keeping(table, seen)


def _ranked(
    seen: np.ndarray, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    weights = np.ones(len(codes)) if weights is None else weights
    rows = np.flatnonzero((codes == codes) & (weights > 0))
    if len(rows) < _ROWS_TO_RANK * len(seen):
        return seen
    codes, weights = codes[rows].astype(np.intp), weights[rows]
    totals, sums = (np.bincount(codes, each)[seen] for each in (weights, weights * labels[rows]))
    whole = math.fsum(totals)
    excess = sums - totals * (math.fsum(sums) / whole)
    return seen[np.argsort(excess / (totals + _PRIOR_ROWS * whole / len(rows)), kind="stable")]


def _weighted_categories(table: Table, weights: np.ndarray | None) -> dict[int, np.ndarray]:
    """The codes that rows of positive weight hold."""
    if weights is None or weights.all():
        return {index: np.arange(len(categories)) for index, categories in table.categories.items()}
    columns = ((index, host_column(table.values, index)[weights > 0]) for index in table.categories)
    return {index: np.unique(codes[codes == codes]).astype(np.intp) for index, codes in columns}


def _keeping(table: Table, codes: dict[int, np.ndarray]) -> Table:
    categories = {index: known[codes[index]] for index, known in table.categories.items()}
    return conform(table, table.schema("")._replace(categories=categories))


def host_column(values: Array, index: int) -> np.ndarray:
    return to_host(kind_of(values).dense_columns([index]))[:, 0]
