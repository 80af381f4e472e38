"""The processes that hold the rows of one table between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Communicator:
    """This class is the case of one process. With several, all must make the same calls in the same order."""

    size = 1
    runs: Sequence[range] = ()  # with several, where this one's rows lie in the whole table
    n_rows = 0  # with several, those of the whole table

    def allgather(self, value: Any) -> list[Any]:
        """Each process's `value`. All get the same list, whose items they must not change."""
        return [value]

    def allreduce(self, integers: np.ndarray) -> np.ndarray:
        """Add the other processes' int64 arrays to this one, and return it."""
        return integers

    def lowest(self, value: Any) -> Any:
        return min(self.allgather(value))

    def highest(self, value: Any) -> Any:
        return max(self.allgather(value))

    def whole(self, values: np.ndarray) -> np.ndarray:
        """The values of all rows, in their order, given those of this process's."""
        pieces = np.split(values, np.cumsum([len(run) for run in self.runs[:-1]], dtype=np.int64))
        own = dict(zip((run.start for run in self.runs), pieces, strict=True))
        every = {start: piece for each in self.allgather(own) for start, piece in each.items()}
        return np.concatenate([every[key] for key in sorted(every)])


ALONE = Communicator()
