"""Reading labels and sample weights into checked host arrays."""

from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpuboost.backends.arrays import to_host
from gpuboost.cautions import warn_caller
from gpuboost.data.columns import is_missing_value
from gpuboost.data.limits import MAX_CLASSES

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


def check_size(what: str, size: float, remedy: str) -> None:
    if size != 0 and not _SMALLEST_SIZE <= size <= _LARGEST_SIZE:
        raise ValueError(
            f"{what} is {size:.3g}, outside [{_SMALLEST_SIZE}, {_LARGEST_SIZE}]. Rescale {remedy}."
        )


def check_magnitudes(labels: np.ndarray, weights: np.ndarray | None, whose: str = "") -> None:
    heaviest = 1.0 if weights is None else float(weights.max())
    check_size(f"The largest weight{whose}", heaviest, "the weights")
    check_size(f"The largest weighted label{whose}", heaviest * float(max(labels.max(), -labels.min())), "y")
