"""Device copies of the models that last predicted device rows, so that each call need not upload one.

No model refers to its copy. A copy goes with its model, when newer ones need its place, or when a fit starts.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any
from weakref import ref

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.layout import Array

_MAX_ARRAYS = 64  # a model has about eight
_MEMORY_SHARE = 1 / 16

_copies: OrderedDict[tuple[int, ...], tuple[Any, Array]] = OrderedDict()
_lock = threading.RLock()


def copy_of(ordinal: int, upload: Callable[[np.ndarray], Array], array: np.ndarray) -> Array:
    """`upload(array)`, or what that gave before. The array must never change."""
    key = (id(array), ordinal, *runtime.stream_identity())
    room = runtime.properties(ordinal).memory_bytes * _MEMORY_SHARE
    if array.nbytes > room:
        return upload(array)
    entry = _copies.get(key) or (ref(array, lambda _: _copies.pop(key, None)), upload(array))
    with _lock:
        _copies[key] = entry
        _copies.move_to_end(key)
        while len(_copies) > _MAX_ARRAYS or sum(copy.nbytes for _, copy in list(_copies.values())) > room:
            _copies.popitem(last=False)
    return entry[1]


def forget() -> None:
    with _lock:
        _copies.clear()
