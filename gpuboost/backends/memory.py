"""A backend's part in making and moving arrays, and knowing beforehand that memory will not suffice."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import psutil

from gpuboost.backends.layout import Array, Page

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SURELY_THERE = 2**26  # asking the system takes longer than a small fit


class DeviceMemoryError(MemoryError):
    """A GPU has too little free memory."""


def format_bytes(n_bytes: float) -> str:
    power = min(max(int(n_bytes).bit_length() - 1, 10) // 10, 4)
    return f"{n_bytes / 2 ** (10 * power):,.1f} {' KMGT'[power]}iB"


def free_host_bytes() -> int:
    """At most this much more fits in the machine, the container and the process's own limit."""
    process, free = psutil.Process(), psutil.virtual_memory().available + psutil.swap_memory().free
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or one without a limit
            free = min(free, int(Path(path).read_text()) - process.memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, limit - process.memory_info().vms)
    return max(free, 0)


def require_host_memory(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > _SURELY_THERE and n_bytes > (free := free_host_bytes()):
        needed = format_bytes(n_bytes)
        raise MemoryError(f"{what} needs about {needed}, but {format_bytes(free)} is free. {remedy}")


class Budget(NamedTuple):
    """How much a backend takes on at once. No figure here can change a model."""

    histogram_bytes: int
    advance_bytes: int  # of histograms that may be set aside before a tree needs them
    row_list_bytes: int
    max_jobs: int
    sort_cells: int
    store_bytes: int


class Arrays(ABC):
    name: str
    xp: ModuleType  # numpy or cupy
    n_host_threads: int  # for work that the device has no part in
    is_asynchronous: bool  # reading a result makes the host wait

    @abstractmethod
    def budget(self) -> Budget:
        """What the device can afford, given what it holds now."""

    def require_memory(self, n_bytes: int, remedy: str) -> None:  # noqa: B027
        """Refuse at once if a GPU lacks this many more bytes. The CPU takes pages as it uses them."""

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A new array. Unlike `xp.zeros`, it also takes the record types of layout.py."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """The same, not cleared, for room of which little may be used."""

    @abstractmethod
    def upload(self, array: Array) -> Array:
        """A host or device array as one of this backend's, copied only if it must be."""

    @abstractmethod
    def download(self, array: Array, record: np.dtype | None = None) -> np.ndarray:
        """A host copy. An array of records needs their type."""

    @abstractmethod
    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply array-level code to each item, at the same time if that helps."""

    def pinned_copy(self, array: Array) -> np.ndarray | None:
        """A host copy that the device can read while it works, or None if the host is the device."""
        return None

    def stream_pages(
        self, stored: Iterator[np.ndarray], outlines: Sequence[Page], features: np.ndarray | None
    ) -> Iterator[Page]:
        """Each outline with the next of `stored` as its tiles, or else as its columns.

        Of the columns, only those of the ascending `features` may be read.
        """
        for page, bins in zip(outlines, stored, strict=True):
            yield page._replace(tiles=bins) if features is None else page._replace(columns=bins)
