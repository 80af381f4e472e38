"""Knowing beforehand that memory will not suffice, and saying so."""

from contextlib import suppress
from pathlib import Path

import psutil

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
