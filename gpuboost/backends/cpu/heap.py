"""A binary heap of node numbers. The first has the highest gain if `by_gain`, then the lowest number."""

import numpy as np

from gpuboost.backends.cpu.runtime.compiler import inlined, internal


@inlined
def _comes_first(a: int, b: int, nodes: np.ndarray, by_gain: bool) -> bool:
    if by_gain and nodes[a].gain != nodes[b].gain:
        return nodes[a].gain > nodes[b].gain
    return a < b


@internal
def push(offer: int, heap: np.ndarray, size: int, nodes: np.ndarray, by_gain: bool) -> None:
    hole = size
    while hole and _comes_first(offer, heap[(hole - 1) // 2], nodes, by_gain):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    heap[hole] = offer


@internal
def pop(heap: np.ndarray, size: int, nodes: np.ndarray, by_gain: bool) -> int:
    """Sink the first item's hole to the bottom, and fill it with the last item."""
    first, hole = heap[0], 0
    while 2 * hole + 2 < size:
        child = 2 * hole + 1 + _comes_first(heap[2 * hole + 2], heap[2 * hole + 1], nodes, by_gain)
        heap[hole] = heap[child]
        hole = child
    if hole < size - 1:
        push(heap[size - 1], heap, hole, nodes, by_gain)
    return first
