"""When the unused blocks of CuPy's pools go back to the driver.

A call on its own returns them as it ends. One that soon follows another, as in a search, leaves a small
amount for the next, and a thread returns that once the calls have stopped.
"""

import atexit
import math
import os
import sys
import threading
from time import monotonic

from gpuboost.backends.cuda import graphs, runtime

_IDLE_SECONDS = 1.0
_KEPT_SHARE = 1 / 16  # of a device's memory, at most


class Pools:
    def __init__(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        self._idle_seconds, self._lock = idle_seconds, threading.Condition()
        self._n_open_calls, self._last_end = 0, -math.inf
        # The GPUs with memory to return: device and pinned memory after a fit, else only pinned memory.
        self._has_fitted: dict[int, bool] = {}
        self._watcher: threading.Thread | None = None

    def begin_call(self) -> bool:
        """Whether the call soon follows another."""
        with self._lock:
            self._n_open_calls += 1
            return monotonic() - self._last_end < self._idle_seconds

    def note_pinned_buffers(self) -> None:
        with self._lock:
            self._has_fitted.setdefault(runtime.current_device(), False)

    def end_call(self, ordinal: int, is_fit: bool, may_keep: bool) -> None:
        """`ordinal` must be the current device."""
        with self._lock:
            self._n_open_calls -= 1
            if is_fit:
                self._has_fitted[ordinal] = True
            if ordinal not in self._has_fitted:
                return
            room = _KEPT_SHARE * runtime.properties(ordinal).memory_bytes
            if not may_keep or (self._has_fitted[ordinal] and runtime.unused_bytes() > room):
                self._return_memory(ordinal)
            elif self._watcher is None:
                self._watcher = threading.Thread(target=self._watch, name="gpuboost-pools", daemon=True)
                self._watcher.start()
            self._last_end = monotonic()

    def close(self) -> None:
        """Return nothing more: the thread must not be inside CUDA when the process ends."""
        with self._lock:
            self._has_fitted.clear()
            self._lock.notify()

    def _watch(self) -> None:
        with self._lock:
            try:
                while self._has_fitted:
                    since = monotonic() if self._n_open_calls else self._last_end
                    if (seconds := since + self._idle_seconds - monotonic()) > 0 or self._n_open_calls:
                        self._lock.wait(seconds)
                    else:
                        # The device is not set back, which would open a context on GPU 0.
                        runtime.set_device(ordinal := next(iter(self._has_fitted)))
                        self._return_memory(ordinal)
            finally:
                self._watcher = None

    def _return_memory(self, ordinal: int) -> None:
        if self._has_fitted.pop(ordinal):
            graphs.forget()
            runtime.return_unused_memory()
        runtime.return_pinned_memory()


def _start_anew() -> None:
    global POOLS
    POOLS = Pools()


POOLS = Pools()
atexit.register(lambda: POOLS.close())
if sys.platform != "win32":  # a child has neither the thread nor the memory, and the lock may be taken
    os.register_at_fork(after_in_child=_start_anew)
