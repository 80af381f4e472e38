"""Reading what a DMatrix holds beside its table."""

from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.data.targets import read_numbers, read_weights


def read_columns(given: Any, n_rows: int, name: str) -> np.ndarray:
    """Finite float64 values: (n_rows,), or (n_rows, k) if there are several per row."""
    table: Any = given if given is None or np.ma.is_masked(given) else np.asarray(to_host(given))
    if np.ndim(table) != 2 or table.shape[1] == 0:
        return read_numbers(table, n_rows, name)
    columns = [read_numbers(column, n_rows, name) for column in table.T]
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def read_margins(given: Any, n_rows: int, name: str = "base_margin") -> np.ndarray | None:
    """(n_rows, n_outputs). As in XGBoost, a row's values may also lie side by side in one column."""
    if given is None or (values := np.asarray(to_host(given))).size == 0:
        return None
    if values.ndim == 1 and values.size % n_rows == 0:
        values = values.reshape(n_rows, -1)
    return read_columns(values, n_rows, name).reshape(n_rows, -1)


def read_any_weights(given: Any, n_rows: int, name: str) -> np.ndarray | None:
    """Weights of any length, which may be those of groups."""
    if given is None or np.isscalar(given):
        return read_weights(given, n_rows, name)
    values = np.asanyarray(to_host(given))
    values = values[:, 0] if values.shape[1:] == (1,) else values
    return read_weights(values, len(values), name) if values.size else None


def read_group_starts(group: Any, qid: Any, n_rows: int, whose: str = "") -> np.ndarray | None:
    """Where each group begins and where the last ends, from their sizes or from each row's query."""
    if group is not None and qid is not None:
        raise ValueError(f"Give either group or qid{whose}, not both.")
    if group is not None:
        sizes = np.asarray(to_host(group))
        if sizes.ndim != 1 or sizes.dtype.kind not in "iuf" or (sizes < 0).any() or (sizes % 1).any():
            raise ValueError(f"group{whose} must be a list of the number of rows in each group.")
        if sizes.sum() != n_rows:
            raise ValueError(
                f"The sizes in group{whose} add up to {sizes.sum()}, but there are {n_rows} rows."
            )
        return np.concatenate([[0], np.cumsum(sizes[sizes > 0])]).astype(np.int64)
    if qid is None:
        return None
    queries = np.asarray(to_host(qid)).ravel()
    if len(queries) != n_rows:
        raise ValueError(f"qid{whose} has {len(queries)} values, but there are {n_rows} rows.")
    if (queries != queries).any():
        raise ValueError(f"qid{whose} has missing values.")
    starts = np.append(0, np.flatnonzero(queries[1:] != queries[:-1]) + 1)
    if len(set(queries[starts].tolist())) < len(starts):
        raise ValueError(f"The rows of each query must be next to each other. Sort them by qid{whose}.")
    return np.append(starts, n_rows).astype(np.int64)


def row_weights(weights: np.ndarray, group_starts: np.ndarray | None, n_rows: int, name: str) -> np.ndarray:
    """One weight per row, from those of the rows or of their groups."""
    if group_starts is None:
        if len(weights) != n_rows:
            raise ValueError(f"{name} has {len(weights)} values, but its table has {n_rows} rows.")
        return weights
    sizes = np.diff(group_starts)
    by_group = weights[group_starts[:-1]] if len(weights) == n_rows else weights
    if len(by_group) != len(sizes) or (
        by_group is not weights and not np.array_equal(by_group.repeat(sizes), weights)
    ):
        raise ValueError(
            f"In ranking, a weight belongs to a group. {name} has {len(weights)} values for "
            f"{len(sizes)} groups; give one for each group, or the same one for all of a group's rows."
        )
    return by_group.repeat(sizes)


def read_indices(given: Any, n_rows: int, name: str) -> np.ndarray:
    indices = np.asarray(to_host(given))
    if indices.dtype.kind not in "iu" or indices.ndim != 1 or len(indices) == 0:
        raise ValueError(f"{name} must be a list of one or more row numbers.")
    if not 0 <= indices.min() <= indices.max() < n_rows:
        raise ValueError(
            f"{name} must lie in [0, {n_rows}), but runs from {indices.min()} to {indices.max()}."
        )
    return indices.astype(np.intp)
