"""How far a call raises the memory in use, whichever library allocates it."""

import ctypes
import gc
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.001


def release_host_memory() -> None:
    """Hand freed memory back to the system. A later call could otherwise reuse it unseen."""
    gc.collect()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def watch_host_peak() -> Callable[[], int | None]:
    """Returns a function that tells the peak of resident bytes above the present level, or None off Linux.

    The peaks of child processes are added. The kernel keeps the marks, so the timed code pays nothing.
    """
    release_host_memory()
    folders = [Path(f"/proc/{each.pid}") for each in [psutil.Process(), *psutil.Process().children(True)]]
    try:
        for folder in folders:
            (folder / "clear_refs").write_text("5")  # resets the mark
        marks = {folder: _high_water_mark(folder) for folder in folders}
    except OSError:
        return lambda: None
    return lambda: sum(max(0, _high_water_mark(folder) - before) for folder, before in marks.items())


def _high_water_mark(process: Path) -> int:
    with suppress(FileNotFoundError, IndexError):  # it has ended
        return 1024 * int(re.findall(r"VmHWM:\s+(\d+) kB", (process / "status").read_text())[0])
    return 0


def release_device_memory() -> None:
    import cupy

    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


def free_device_bytes() -> int:
    import cupy

    return cupy.cuda.runtime.memGetInfo()[0]


def sampled_peak(call: Callable[[], object], free_bytes: Callable[[], int]) -> int:
    """The furthest that `free_bytes` is seen to fall during `call`. Sampling slows it, so do not time it."""
    before = lowest = free_bytes()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call)
        while wait([running], _SAMPLE_SECONDS).not_done:
            lowest = min(lowest, free_bytes())
        running.result()
    return before - lowest
