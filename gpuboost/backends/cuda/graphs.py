"""Repeating a sequence of launches: as a CUDA graph, unless capturing one would cost more than it saves."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

_MAX_GRAPHS = 32
_REPAYING_REPLAYS = 8  # capturing a graph is taken to cost as much as launching its kernels so many times
_MAX_UNREPAID = 8  # captures of the same kernels in a row, after which the fits are taken to be short


class Launch(NamedTuple):
    function: Any
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int
    arguments: tuple[Any, ...]  # packed


class _Thread(threading.local):
    launches: list[Launch] | None = None  # while it is a list, launches are added to it and not queued


recording = _Thread()
_graphs: dict[tuple[Any, ...], Callable[[], None]] = {}
_n_unrepaid: Counter[tuple[Any, ...]] = Counter()


class Replay:
    """A call queues what `launch_all` would have queued when this was made.

    The fits of a search often get the same addresses from the pool. If they agree in every other argument
    too, they share a graph.
    """

    def __init__(
        self, launch_all: Callable[[], None], capture: Callable[[Callable[[], None]], Callable[[], None]]
    ) -> None:
        self._launches: list[Launch] = []
        recording.launches = self._launches
        try:
            launch_all()
        finally:
            recording.launches = None
        self._kernels = tuple(launch.function for launch in self._launches)
        self._key = tuple((*launch[:-1], b"".join(launch.arguments)) for launch in self._launches)
        self._capture, self._launch_graph, self._n_replays = capture, _graphs.get(self._key), 0

    def __call__(self) -> None:
        self._n_replays += 1
        if self._n_replays == _REPAYING_REPLAYS:
            _n_unrepaid[self._kernels] = 0
        if self._launch_graph is None and _n_unrepaid[self._kernels] < _MAX_UNREPAID:
            _n_unrepaid[self._kernels] += 1
            if len(_graphs) >= _MAX_GRAPHS:
                _graphs.clear()
            self._launch_graph = _graphs[self._key] = self._capture(self._launch_each)
        (self._launch_graph or self._launch_each)()

    def _launch_each(self) -> None:
        for function, grid, threads, shared_bytes, arguments in self._launches:
            function(grid, (threads,), arguments, shared_mem=shared_bytes)


def forget() -> None:
    _graphs.clear()
    _n_unrepaid.clear()
