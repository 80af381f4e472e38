"""Timing work on the device, apart from the host's time to queue it."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from gpuboost.backends.cuda import runtime

HOLD_SOURCE = Path(__file__).with_name("hold.cu")
_HOLD_CYCLES = 1_000_000  # about half a millisecond

Reading = Callable[[], float]


class Clock(Protocol):
    def __call__(self, queue_work: Callable[[], None]) -> Reading:
        """Queue some work. The result tells its seconds on the device, and may wait for it."""


def event_clock() -> Clock:
    cupy = runtime.array_module()
    hold = cupy.RawKernel(HOLD_SOURCE.read_text(), "hold")

    def clock(queue_work: Callable[[], None]) -> Reading:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        # An idle GPU would pass the first event at once, and count the time that Python takes to launch.
        hold((1,), (1,), (np.int64(_HOLD_CYCLES),))
        start.record()
        queue_work()
        end.record()

        def read() -> float:
            end.synchronize()
            return cupy.cuda.get_elapsed_time(start, end) / 1000

        return read

    return clock
