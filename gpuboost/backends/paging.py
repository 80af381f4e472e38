"""A binned table as pages, which may be kept outside the device's memory."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from mmap import PAGESIZE
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import AnyPage, Array, Page


class Pages:
    """The pages of the rows that this process holds. These stay in the backend's memory."""

    is_stored = False

    def __init__(self, pages: Iterable[AnyPage] = (), comm: Communicator = ALONE) -> None:
        self.outlines: list[Any] = list(pages)  # they have the shapes of the pages, but may lack the bins
        self.comm = comm

    @classmethod
    def of(cls, pages: "AnyPage | Pages") -> "Pages":
        return pages if isinstance(pages, Pages) else cls([pages])

    @property
    def n_rows(self) -> int:
        return sum(page.n_rows for page in self.outlines)

    @property
    def spans(self) -> list[slice]:
        """Where each page's rows lie among those of this process."""
        ends = accumulate((page.n_rows for page in self.outlines), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def has_all_rows(self) -> bool:
        return len(self.outlines) == self.comm.size == 1 and not self.is_stored

    def append(self, backend: Backend, page: Page) -> None:
        self.outlines.append(page)

    def close(self) -> None:
        self.outlines.clear()

    def visit(self, backend: Backend, features: np.ndarray | None = None) -> Iterator[Any]:
        """Each page with its tiles, or else with the columns of `features`, until the next is asked for."""
        return iter(self.outlines)


class Storage(NamedTuple):
    folder: Path | None  # for the page file; None is the system's temporary folder
    on_host: bool  # under a GPU, pinned host memory takes the place of the file


class StoredPages(Pages):
    """Pages in a file or in pinned memory. The next is fetched while one is in use."""

    is_stored = True

    def __init__(self, storage: Storage, comm: Communicator) -> None:
        super().__init__(comm=comm)
        self._storage = storage
        self._file: IO[bytes] | None = None
        self._openers: list[tuple[Callable[[], np.ndarray], ...]] = []

    def append(self, backend: Backend, page: Page) -> None:
        self._openers.append((self._keep(backend, page.tiles), self._keep(backend, page.columns)))
        self.outlines.append(
            page._replace(tiles=page.tiles[:, :0].copy(), columns=page.columns[:, :0].copy())
        )

    def close(self) -> None:
        self._openers.clear()
        if self._file is not None:
            self._file.close()

    def visit(self, backend: Backend, features: np.ndarray | None = None) -> Iterator[Page]:
        return backend.stream_pages(self._read_ahead(features), self.outlines, features)

    def _keep(self, backend: Backend, bins: Array) -> Callable[[], np.ndarray]:
        if self._storage.on_host and (pinned := backend.pinned_copy(bins)) is not None:
            return lambda: pinned
        if self._file is None:  # it has no name, so the system removes it however the process ends
            self._file = tempfile.TemporaryFile(dir=self._storage.folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        offset = self._file.seek(-(-self._file.seek(0, 2) // PAGESIZE) * PAGESIZE)
        self._file.write((bins if isinstance(bins, np.ndarray) else backend.download(bins)).data)
        self._file.flush()
        # A mapping lasts as long as its array, so only the pages in use count as this process's memory.
        file, dtype, shape = self._file, bins.dtype, bins.shape
        return lambda: np.memmap(file, dtype, "c", offset, shape)

    def _read_ahead(self, features: np.ndarray | None) -> Iterator[np.ndarray]:
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self._read, 0, features)
            for index in range(1, len(self._openers) + 1):
                bins = coming.result()
                if index < len(self._openers):
                    coming = reader.submit(self._read, index, features)
                yield bins

    def _read(self, index: int, features: np.ndarray | None) -> np.ndarray:
        bins = self._openers[index][features is not None]()
        if isinstance(bins, np.memmap):  # touching a byte brings in its whole page of memory
            by_line = np.asarray(bins).reshape(len(bins), -1)[:, :: PAGESIZE // bins.itemsize]
            (by_line if features is None else by_line[features]).max()
        return np.asarray(bins)
