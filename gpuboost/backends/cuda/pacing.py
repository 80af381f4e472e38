"""Long work as short launches.

A display's watchdog ends a kernel after about two seconds, and Ctrl-C has to wait for all that is queued.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuboost.backends.cuda import runtime


def even_parts(n_items: int, most: int) -> list[range]:
    """The fewest runs of at most `most` items, or of one. None is much shorter than the others."""
    n_parts = max(1, -(-n_items // max(most, 1)))
    return [range(part * n_items // n_parts, (part + 1) * n_items // n_parts) for part in range(n_parts)]


@contextmanager
def short_queue() -> Iterator[None]:
    """Afterwards, wait for what was queued before. The device has the new work to go on with."""
    earlier = runtime.current_stream().record()
    yield
    earlier.synchronize()
