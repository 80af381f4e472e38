"""The stand-in's streams, events and graphs, with the rules that CUDA and CuPy have for them."""

from tests.emulator.device import DeviceFault


class Graph:
    def __init__(self, device, launches):
        self._device, self._launches = device, launches

    def launch(self):
        self._device.forbid_in_capture("a graph launch")
        self._device.counts["graph launches"] += 1
        for run in self._launches:
            run()


class Event:
    def __init__(self, device, queue):
        self._device, self._copies, self._n_launches = device, device.copies_before(queue), device.n_launches

    def synchronize(self):
        self._device.wait_for(self._copies, self._n_launches)


class Stream:
    def __init__(self, device, null=False, non_blocking=False):
        # The default stream and all blocking ones wait for each other, so they are one queue.
        self._queue = object() if non_blocking and not null else None
        self._device, self.captured, self._n_launches_awaited = device, None, 0
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        self._outer, self._device.stream = self._device.stream, self
        return self

    def __exit__(self, *exception):
        self._device.stream = self._outer

    def begin_capture(self):
        if self._queue is None:
            raise DeviceFault("capture needs a non-blocking stream")
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        self._device.counts["graph captures"] += 1
        return Graph(self._device, launches)

    def synchronize(self):
        device = self._device
        device.wait_for(device.copies_before(self._queue), device.n_launches * (self._queue is device.queue))
        device.busy_gpus.discard(device.current)

    def record(self):
        return Event(self._device, self._queue)

    def wait_event(self, event):
        self._n_launches_awaited = max(self._n_launches_awaited, event._n_launches)
        for copy in event._copies:
            copy.queues.add(self._queue)

    def _start_copy(self, target, source):
        """On another stream than the kernels', it may begin at once."""
        device = self._device
        n_awaited = max(self._n_launches_awaited, device.n_finished_launches)
        if self._queue is not device.queue and device.last_uses.get(target.base.ctypes.data, 0) > n_awaited:
            raise DeviceFault("a copy on another stream does not wait for a kernel that uses its target")
        device.start_copy(target, source.tobytes(), self._queue, device.pinned.without_claim(source))
