"""The backends' `log` and `exp` of host arrays. NumPy's own differ in the last bit between machines.

NumPy runs the source of the CPU backend's functions, so a fit on a GPU need not wait for Numba.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from gpuboost.backends.cpu import arithmetic

_CHUNK_VALUES = 2**13  # whose temporary arrays stay in the cache
_ON_ARRAYS = {"min": np.minimum, "max": np.maximum, "power_of_two": arithmetic.power_of_two.py_func}


def _in_numpy(compiled: Any) -> Callable[[np.ndarray], np.ndarray]:
    function = FunctionType(compiled.py_func.__code__, vars(arithmetic) | _ON_ARRAYS)

    def of_each(values: np.ndarray) -> np.ndarray:
        out = np.array(values, np.float64)
        for first in range(0, len(out), _CHUNK_VALUES):
            chunk = out[first : first + _CHUNK_VALUES]
            chunk[:] = function(chunk)
        return out

    return of_each


host_log, host_exp = _in_numpy(arithmetic.log), _in_numpy(arithmetic.exp)
