"""Reading labels, weights, base margins and groups into checked host arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpuboost.backends.arrays import to_host
from gpuboost.data.columns import is_missing_value
from gpuboost.data.limits import MAX_CLASSES
from gpuboost.warnings import warn_caller

_MAX_COUNTED_RANGE = 2**16
_MOST_SCATTERED_CLASSES = 256
_SMALLEST_SIZE, _LARGEST_SIZE = 1e-20, 1e30  # of a gradient; leaves room on both sides within a float32


def _read_column(column: Any, n_rows: int, name: str) -> np.ndarray:
    if column is None:
        raise ValueError(f"Fitting requires y to be passed, but the target {name} is None.")
    values = np.asarray(to_host(column))
    if values.ndim == 2 and values.shape[1] == 1:
        message = f"A column-vector y was passed when a 1d array was expected. Pass {name}.ravel() instead."
        warn_caller(message, DataConversionWarning)
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{name} should be a 1d array with one value per row, but has shape {values.shape}.")
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} values, but its table has {n_rows} rows.")
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {values.dtype}.")

    if np.ma.is_masked(column):
        is_missing = np.ma.getmaskarray(column)
    elif values.dtype.kind == "O":
        is_missing = np.fromiter(map(is_missing_value, values), bool, n_rows)
    else:
        is_missing = values != values
    _refuse_rows(is_missing, f"{name} contains NaN or a missing value", "Drop or fill those rows.")
    return values


def _refuse_rows(is_bad: np.ndarray, fault: str, remedy: str) -> None:
    if is_bad.any():
        raise ValueError(f"{fault} in {is_bad.sum()} row(s), first at row {is_bad.argmax()}. {remedy}")


def read_numbers(column: Any, n_rows: int, name: str = "y") -> np.ndarray:
    """One finite float64 per row."""
    values = _read_column(column, n_rows, name)
    if values.dtype.kind in "Mm":  # their number would depend on a unit that the reader chose
        raise ValueError(
            f"{name} holds times ({values[0]}). Convert them to numbers, such as seconds or days."
        )
    try:
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    _refuse_rows(~np.isfinite(values), f"{name} contains infinity or NaN", "Drop or fill those rows.")
    return values


def read_weights(column: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    if column is None:
        return None
    weights = read_numbers(np.full(n_rows, column) if np.isscalar(column) else column, n_rows, name)
    _refuse_rows(weights < 0, f"{name} is negative", "Weights must be zero or more.")
    if not weights.any():
        raise ValueError(f"All of {name} is zero; at least one weight must be positive.")
    return weights


def read_classes(column: Any, n_rows: int, least: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's index among them as float64."""
    labels = _read_column(column, n_rows, "y")
    try:
        classes, codes = _encode(labels)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(f"y mixes labels of different types ({', '.join(kinds)}). Use one type.") from None
    _check_discrete(classes, codes)
    if len(classes) < least:
        raise ValueError(f"y holds only one class ({classes[0]}); a classifier needs at least two.")
    return classes, codes


def _check_discrete(classes: np.ndarray, codes: np.ndarray) -> None:
    for label in classes[: MAX_CLASSES + 1]:
        if isinstance(label, float | np.floating) and not label.is_integer():
            raise ValueError(
                f"Unknown label type: y is continuous (it holds {label}), but a classifier needs discrete "
                "classes. Use a regressor."
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. If it is a quantity, use a "
            "regressor. Otherwise merge the rare classes."
        )
    # Prices and counts are whole numbers too, and would each cost a tree in every round.
    is_scattered = classes.dtype.kind in "iuf" and int(classes[-1]) - int(classes[0]) >= 2 * len(classes)
    if is_scattered and len(classes) > _MOST_SCATTERED_CLASSES:
        n_alone = np.count_nonzero(np.bincount(codes.astype(np.intp)) == 1)
        if n_alone > len(classes) / 10:
            raise ValueError(
                f"y looks continuous: it has {len(classes):,} values from {classes[0]} to {classes[-1]}, of "
                f"which {n_alone:,} occur once. Use a regressor, or if they are classes, pass them as text."
            )


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Small whole numbers, the usual labels, are counted: sorting them would take longer than a GPU's fit.
    if labels.dtype.kind in "biuf" and labels.min() >= 0 and labels.max() < _MAX_COUNTED_RANGE:
        whole = labels.astype(np.intp, copy=False)
        if labels.dtype.kind != "f" or np.array_equal(whole, labels):
            is_present = np.bincount(whole) > 0
            return np.flatnonzero(is_present).astype(labels.dtype), (np.cumsum(is_present) - 1.0)[whole]
    classes = np.array(sorted(set(labels)), object) if labels.dtype.kind == "O" else np.unique(labels)
    return classes, np.searchsorted(classes, labels).astype(np.float64)


def read_known_classes(column: Any, n_rows: int, classes: np.ndarray, name: str) -> np.ndarray:
    """Each row's index in `classes` as float64."""
    labels = _read_column(column, n_rows, name)
    is_unknown = ~np.isin(labels, classes)
    example = labels[is_unknown.argmax()]
    _refuse_rows(is_unknown, f"{name} has a label that y lacks ({example})", "Drop those rows.")
    return np.searchsorted(classes, labels).astype(np.float64)


def read_class_weights(
    class_weight: Any,
    labels: np.ndarray,
    classes: Sequence[np.ndarray],
    weights: np.ndarray | None = None,
    balances_weights: bool = False,
) -> np.ndarray | None:
    """`weights` times each row's weight by its class in each target. `labels` are (n_rows, n_targets)."""
    n_targets = len(classes)
    rules = list(class_weight) if isinstance(class_weight, list | tuple) else [class_weight]
    rules *= n_targets if isinstance(class_weight, str) else 1
    if len(rules) != n_targets or not all(isinstance(rule, Mapping) or rule == "balanced" for rule in rules):
        raise ValueError(
            f"class_weight must be 'balanced', or a dict for each of the {n_targets} target(s), "
            f"got {class_weight!r}."
        )
    product = np.ones(len(labels))
    for rule, known, codes in zip(rules, classes, labels.T.astype(np.intp), strict=True):
        if rule == "balanced":
            totals = np.bincount(codes, weights if balances_weights else None)
            by_class = totals.sum() / (len(known) * np.where(totals > 0, totals, 1))
        else:
            names = known.tolist()
            # A fold may lack a class, so a spare key is an error only where it can be a misspelt one.
            if set(rule) - set(names) and set(names) - set(rule):
                raise ValueError(f"class_weight names {list(rule)}, but the classes of y are {names}.")
            by_class = np.array([rule.get(name, 1.0) for name in names], float)
        product *= by_class[codes]
    return read_weights(product if weights is None else product * weights, len(labels), "class_weight")


def check_size(what: str, size: float, remedy: str) -> None:
    if size != 0 and not _SMALLEST_SIZE <= size <= _LARGEST_SIZE:
        raise ValueError(
            f"{what} is {size:.3g}, outside [{_SMALLEST_SIZE}, {_LARGEST_SIZE}]. Rescale {remedy}."
        )


def check_magnitudes(labels: np.ndarray, weights: np.ndarray | None, whose: str = "") -> None:
    heaviest = 1.0 if weights is None else float(weights.max())
    check_size(f"The largest weight{whose}", heaviest, "the weights")
    check_size(f"The largest weighted label{whose}", heaviest * float(max(labels.max(), -labels.min())), "y")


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
