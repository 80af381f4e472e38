"""To be deleted."""

from typing import Any

from gpuboost.backends.arrays import to_host
from gpuboost.backends.tables import kind_of
from gpuboost.data.reading import _read_dense_table, without_blank_lines, without_weightless_categories

__all__ = ["host_column", "read_dense_table", "without_blank_lines", "without_weightless_categories"]


def read_dense_table(X: Any, **options: Any) -> Any:
    return _read_dense_table(X, None, **options)


def host_column(values: Any, index: int) -> Any:
    return to_host(kind_of(values).dense_columns([index]))[:, 0]
