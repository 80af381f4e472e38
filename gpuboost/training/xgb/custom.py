"""The user's own objective and metric: what they are given, and what they return."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuboost.backends.arrays import as_device_array, is_on_device, placed_like
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array

CustomObjective = Callable[[Array, Any], Any]  # (raw scores, DMatrix) -> (gradient, hessian)
CustomMetric = Callable[[Array, Any], Any]  # (predictions, DMatrix) -> (name, score), or a list of those

_SMALLEST, _LARGEST = 2.0**-100, 1e37


def function_name(function: Any) -> str:
    """That of a function, of the one in a `partial`, or of a callable object's class."""
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


def by_row(scores: Array) -> Array:
    """Raw scores, (n_outputs, n_rows), as users see them: (n_rows,) or (n_rows, n_outputs)."""
    return scores[0] if len(scores) == 1 else scores.T


def for_user(result: Array, table: Array) -> Array:
    """A copy that the user's code may change, where the table is."""
    placed = placed_like(result, table)
    return placed.copy() if placed is result else placed


def fill_stats(backend: Backend, derivatives: Any, stats: Array) -> None:
    """Check a pair of gradients and hessians, on the host or a device, and copy them to `stats`."""
    if not isinstance(derivatives, tuple | list) or len(derivatives) != 2:
        raise TypeError(f"A custom objective must return (gradient, hessian), got {type(derivatives)}.")
    n_outputs, n_rows, _ = stats.shape
    for place, (name, given) in enumerate(zip(("gradient", "hessian"), derivatives, strict=True)):
        values = as_device_array(given) if is_on_device(given) else np.asarray(given)
        # Older versions of XGBoost took several outputs as one column, a row's values side by side.
        if values.shape not in ((n_rows, n_outputs), (n_rows * n_outputs,), (n_rows * n_outputs, 1)):
            shape = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
            raise ValueError(f"The custom objective's {name} has shape {values.shape}, but needs {shape}.")
        values = backend.upload(values).astype(np.float64, copy=False).reshape(n_rows, n_outputs)
        sizes = abs(values)
        if not (largest := float(sizes.max())) <= _LARGEST:
            raise ValueError(
                f"The custom objective's {name} holds {largest}. Each value must be finite, and at most "
                f"{_LARGEST} in size."
            )
        stats[:, :, place] = (values * (sizes >= _SMALLEST)).T


def read_scores(returned: Any, known: Mapping[str, float]) -> dict[str, float]:
    pairs = returned if isinstance(returned, list) else [returned]
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise TypeError(f"A custom metric must return (name, score) or a list of those, got {returned!r}.")
    # Old scripts call their own metric "error" or "rmse", beside the objective's own of that name.
    return {f"custom_{name}" if name in known else name: float(score) for name, score in pairs}
