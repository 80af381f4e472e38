"""A table that is never whole: it is read again, a batch at a time, whenever it is needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from gpuboost.backends.arrays import device_of, take_rows, to_host
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.layout import Array
from gpuboost.backends.paging import Storage
from gpuboost.backends.tables import Compute, TableKind, kind_of

_BLOCK_CELLS = 2**23


class Paging(NamedTuple):
    """How the batches become pages."""

    least_bytes: float = np.inf  # batches are joined until a page has so many
    storage: Storage | None = None  # None keeps the pages in the backend's memory
    numbers_rows: bool = True  # sampling needs each row's number in the whole, so a page can have no gaps


@dataclass(frozen=True, eq=False)
class BatchTable(TableKind):
    """Stands in for a 2-D array, as far as its size and a choice of its rows go."""

    read: Callable[[], Iterator[Array]]  # the values of each batch, as `read_table` gives them
    sizes: Sequence[int]  # none is 0
    n_features: int
    dtype: np.dtype
    paging: Paging
    comm: Communicator = ALONE  # with several, each batch is one of their runs

    is_batched = True
    shape = property(lambda self: (len(self), self.n_features))
    size = property(lambda self: len(self) * self.n_features)

    def __len__(self) -> int:
        return sum(self.sizes)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A matrix that is read in batches cannot be pickled. Pickle its DataIter instead.")

    def __getitem__(self, rows: np.ndarray) -> Self:
        """`rows` must ascend."""
        picks = _by_run(rows, self.spans)

        def read() -> Iterator[Array]:
            return (take_rows(batch, own) for batch, own in zip(self.read(), picks, strict=True) if len(own))

        return replace(self, read=read, sizes=[len(own) for own in picks if len(own)])

    @property
    def spans(self) -> list[range]:
        """Where each batch lies among the rows of this process."""
        return [range(*pair) for pair in pairwise(accumulate(self.sizes, initial=0))]

    @property
    def runs(self) -> Sequence[range]:
        """Where each batch lies in the whole table."""
        return self.comm.runs or self.spans

    @property
    def n_whole_rows(self) -> int:
        return self.comm.n_rows or len(self)

    def changed(self, change: Callable[[Array], Array]) -> Self:
        return replace(self, read=lambda: map(change, self.read()))

    def blocks(self) -> Iterator[Array]:
        """Dense runs of rows, none of which lies in two batches."""
        n_rows = max(_BLOCK_CELLS // self.n_features, 1)
        for batch in self.read():
            for first in range(0, len(batch), n_rows):
                yield self._dense(batch, slice(first, first + n_rows))
            del batch  # before the next is read

    def by_batch(self, compute: Compute, margins: np.ndarray | None = None, join: Any = None) -> Array:
        if join is None:
            return self.by_batch(lambda *batch: to_host(compute(*batch)), margins, np.concatenate)
        own = (None if margins is None else margins[span.start : span.stop] for span in self.spans)
        return join([compute(*pair) for pair in zip(self.read(), own, strict=True)])

    def whole(self, purpose: str) -> NoReturn:
        raise ValueError(
            f"A matrix that is read in batches does not work with {purpose}, which needs it whole."
        )

    def sample(self, rows: np.ndarray | None) -> tuple[np.ndarray, None]:
        """Just these ascending `rows`, from whichever process has them, in any order."""
        rows = np.arange(self.n_whole_rows) if rows is None else rows
        picks, batches = _by_run(rows, self.runs), self.read()
        own, first = np.empty((sum(map(len, picks)), self.n_features), self.dtype), 0
        for some in picks:
            own[first : (first := first + len(some))] = to_host(self._dense(next(batches), some))
        return own if self.comm.size == 1 else np.concatenate(self.comm.allgather(own)), None

    def _dense(self, batch: Array, rows: slice | np.ndarray) -> Array:
        with device_of(batch):
            return kind_of(batch[rows]).to_dense().astype(self.dtype, copy=False)


def _by_run(rows: np.ndarray, runs: Sequence[range]) -> list[np.ndarray]:
    return [rows[slice(*np.searchsorted(rows, [run.start, run.stop]))] - run.start for run in runs]
