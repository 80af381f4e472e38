"""Telling device arrays from host arrays, without importing CuPy for those who have none."""

from typing import Any

import numpy as np

from gpuboost.backends.layout import Array


def is_on_device(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def as_device_array(array: Any) -> Array:
    """Any library's device array as CuPy's, without a copy; or a host array, copied to the device."""
    from gpuboost.backends.cuda.runtime import as_cupy

    return as_cupy(array)


def to_host(array: Any) -> Any:
    """A NumPy copy of a device array. Anything else is returned as it is."""
    return as_device_array(array).get() if is_on_device(array) else array


def placed_like(result: Array, source: Any) -> Array:
    """`result` on the device if `source` is there and a device can hold it, else on the host."""
    if is_on_device(source) and np.dtype(result.dtype).kind in "biuf":
        return as_device_array(result)
    return to_host(result)
