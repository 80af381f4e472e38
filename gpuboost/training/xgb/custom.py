"""Gradients that the user computed."""

from typing import Any

import numpy as np

from gpuboost.backends.arrays import as_device_array, is_on_device
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array

_SMALLEST, _LARGEST = 2.0**-100, 1e37


def by_row(scores: Array) -> Array:
    """Raw scores, (n_outputs, n_rows), as users see them: (n_rows,) or (n_rows, n_outputs)."""
    return scores[0] if len(scores) == 1 else scores.T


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
