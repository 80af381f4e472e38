"""The largest input that is taken."""

from collections.abc import Sequence
from typing import Any

from gpuboost.backends.exact import MAX_VALUES

MAX_ROWS = 2**31 - 2**20
MAX_FEATURES = 2**24
MAX_CLASSES = MAX_VALUES
MAX_CATEGORIES = 2**16 - 1  # of one column
MAX_CATEGORY_CHARACTERS = 2**26  # a column's categories times the length of the longest
_MOST_SHOWN, _MOST_CHARACTERS_SHOWN = 5, 100


def check_shape(shape: tuple[int, ...], name: str, may_be_empty: bool = False) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be 2-D, but has shape {shape}. Reshape your data with "
            ".reshape(-1, 1) for one feature or .reshape(1, -1) for one row."
        )
    n_rows, n_features = shape
    if (n_rows == 0 and not may_be_empty) or n_features == 0:
        what = "sample(s)" if n_rows == 0 and not may_be_empty else "feature(s)"
        raise ValueError(f"{name} has 0 {what} (shape={shape}) while a minimum of 1 is required.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"{name} has {n_rows:,} rows; the limit is {MAX_ROWS:,}. Use a sample of them.")
    if n_features > MAX_FEATURES:
        raise ValueError(f"{name} has {n_features:,} features; the limit is {MAX_FEATURES:,}. Drop some.")


def brief(value: Any) -> str:
    """A name or a cell, as a message shows it."""
    text = repr(value)
    return text if len(text) <= _MOST_CHARACTERS_SHOWN else f"{text[:_MOST_CHARACTERS_SHOWN]}..."


def first_few(values: Sequence[Any]) -> str:
    rest = f" and {len(values) - _MOST_SHOWN:,} more" if len(values) > _MOST_SHOWN else ""
    return f"[{', '.join(map(brief, values[:_MOST_SHOWN]))}]{rest}"
