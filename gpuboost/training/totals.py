"""Totals of errors over rows that several processes hold, with the bits that one process would get."""

import numpy as np

from gpuboost.backends.communicator import Communicator
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array, Targets
from gpuboost.backends.objectives import BLOCK_ROWS, Measure, Summer


def summer(backend: Backend, measure: Measure, parameter: float, n_rows: int, comm: Communicator) -> Summer:
    """As `Backend.summer`. The targets may hold this process's rows several times over, one after another."""
    if comm.size == 1:
        return backend.summer(measure, parameter, n_rows)

    def add_up(targets: Targets, out: Array) -> None:
        out[:1] = _total_of_workers(backend, measure, parameter, targets, comm)

    return add_up


def _total_of_workers(
    backend: Backend, measure: Measure, parameter: float, targets: Targets, comm: Communicator
) -> Array:
    """Each sends the totals of the blocks that it holds whole, and its rows of those that it shares."""
    totals, edges, place = {}, {}, 0
    for repeat in range(len(targets.labels) // sum(map(len, comm.runs))):
        for run in comm.runs:
            first, stop = (end + repeat * comm.n_rows for end in (run.start, run.stop))
            inner_first = min(-(-first // BLOCK_ROWS) * BLOCK_ROWS, stop)
            inner_stop = max(stop // BLOCK_ROWS * BLOCK_ROWS, inner_first)
            for begin, end in ((first, inner_first), (inner_first, inner_stop), (inner_stop, stop)):
                part = Targets._make(array[place : place + end - begin] for array in targets)
                place += end - begin
                if end - begin >= BLOCK_ROWS:
                    totals[begin // BLOCK_ROWS] = backend.download(
                        backend.total_blocks(measure, parameter, part)
                    )
                elif end > begin:
                    edges[begin] = [backend.download(array) for array in part]

    gathered = comm.allgather((totals, edges))
    every_block = np.empty(-(-(repeat + 1) * comm.n_rows // BLOCK_ROWS))
    for block, values in (item for totals, _ in gathered for item in totals.items()):
        every_block[block : block + len(values)] = values
    if edges := dict(sorted(item for _, edges in gathered for item in edges.items())):
        shared = Targets._make(
            backend.upload(np.concatenate(parts)) for parts in zip(*edges.values(), strict=True)
        )
        blocks = np.unique(np.array(list(edges)) // BLOCK_ROWS)
        every_block[blocks] = backend.download(backend.total_blocks(measure, parameter, shared))
    return backend.total_of_blocks(backend.upload(every_block))
