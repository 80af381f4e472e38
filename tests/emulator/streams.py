"""The stand-in's streams, events and graphs, with the rules that CUDA and CuPy have for them."""

import numpy as np

from tests.emulator.device import POISON, DeviceFault


class Graph:
    def __init__(self, device, launches):
        self._device, self._launches = device, launches

    def launch(self):
        self._device.forbid_in_capture("a graph launch")
        self._device.counts["graph launches"] += 1
        for run in self._launches:
            run()


class Event:
    def __init__(self, device, arrivals):
        self._device, self._copy = device, device.last_copy()
        self.n_launches, self.arrivals = device.n_launches, arrivals

    def synchronize(self):
        self._device.synchronize(self._copy)


class Stream:
    def __init__(self, device, null=False, non_blocking=False):
        self._device, self._can_capture, self.captured = device, non_blocking and not null, None
        self.ptr = 0 if null else id(self)
        self._arrivals, self._n_launches_awaited = [], 0

    def __enter__(self):
        self._outer, self._device.stream = self._device.stream, self
        return self

    def __exit__(self, *exception):
        self._device.stream = self._outer

    def begin_capture(self):
        if not self._can_capture:
            raise DeviceFault("capture needs a non-blocking stream")
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return Graph(self._device, launches)

    def synchronize(self):
        self._device.synchronize()
        self._device.busy_gpus.discard(self._device.current)

    def record(self):
        arrivals, self._arrivals = self._arrivals, []
        return Event(self._device, arrivals)

    def wait_event(self, event):
        self._n_launches_awaited = max(self._n_launches_awaited, event.n_launches)
        for target, values in event.arrivals:
            target[...] = values

    def _copy_aside(self, target, source):
        """A copy that runs beside the kernels: it may begin at once, and end only when they wait for it."""
        if self._device.last_uses.get(target.base.ctypes.data, 0) > self._n_launches_awaited:
            raise DeviceFault("a copy on another stream does not wait for a kernel that uses its target")
        target.view(np.uint8)[...] = POISON
        self._arrivals.append((target, source.copy()))
