"""XGBoost's protocol for a table that comes in batches."""

import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain, zip_longest
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends.arrays import as_device_array, device_of, is_on_device, to_host
from gpuboost.backends.paging import Storage
from gpuboost.data.batches import Paging
from gpuboost.data.frames import open_frame
from gpuboost.data.inference import BatchSummary, infer_schema
from gpuboost.data.table import Table
from gpuboost.data.targets import read_columns, read_margins
from gpuboost.training.params import check_number

Batch = Mapping[str, Any]  # "data", and any of the others
_OF_ROWS = ("label", "weight", "base_margin", "qid", "group")
_OF_COLUMNS = ("feature_names", "feature_types", "feature_weights")
_PAGE_BYTES = 2**26
_FETCHED_ROWS = 2**10  # of a batch on a GPU, to check that it has not changed


class DataIter(ABC):
    """Hands a table to a matrix in batches. Each pass must give the same rows in the same order.

    Parameters
    ----------
    cache_prefix : a folder for the pages, or a path in one; by default the system's temporary folder
    on_host : under a GPU, keep the pages in pinned host memory rather than on disk
    min_cache_page_bytes : batches are joined until a page has so many bytes, by default 64 MiB
    release_data : without effect; no batch is ever kept
    """

    # For a subclass that does not call `__init__`.
    cache_prefix: str | os.PathLike[str] | None = None
    on_host: bool = True
    min_cache_page_bytes: int | None = None

    def __init__(
        self,
        cache_prefix: str | os.PathLike[str] | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.on_host = cache_prefix, on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=..., label=...)` with a batch and return True; after the last, return False.

        It takes the other arguments of `DMatrix.set_info` too.
        """


def read_iterator(
    iterator: DataIter, is_stored: bool, missing: float | None, types: Sequence[str] | None
) -> tuple[Table, dict[str, Any]]:
    """A table that reads the batches again whenever it is needed, and the arguments for `set_info`."""
    paging = _paging_of(iterator) if is_stored else Paging()
    infos: list[Batch] = []
    marks: list[tuple[int, int]] = []

    def summarize_each(forced: Sequence[str] | None) -> Iterator[BatchSummary]:
        del infos[:], marks[:]
        for batch in _batches(iterator):
            infos.append(read_info(batch))
            yield BatchSummary.of(batch["data"], None, missing, forced or batch.get("feature_types", types))
            marks.append(_mark(batch))
            del batch  # before the next is read

    def checked(batch: Batch | None, mark: tuple[int, int] | None) -> Any:
        if batch is None or _mark(batch) != mark:
            raise ValueError(
                "The DataIter gave other rows than on its first pass. After each reset it must give the same "
                "batches in the same order, for as long as the matrix is in use."
            )
        return batch["data"]

    def tables() -> Iterator[Any]:
        batches = _batches(iterator)
        for mark in marks:
            yield checked(next(batches, None), mark)
        for extra in batches:
            checked(extra, None)

    return infer_schema(summarize_each).table(tables, paging), join_infos(infos)


def read_info(batch: Batch) -> dict[str, Any]:
    """Host copies of what a batch holds beside its table."""
    n_rows, info = count_rows(batch["data"]), {name: batch[name] for name in batch if name != "data"}
    info |= {name: np.array(to_host(info[name])) for name in info.keys() & _OF_ROWS}
    info |= {name: copy(to_host(info[name])) for name in info.keys() & _OF_COLUMNS}
    if "label" in info:
        info["label"] = read_columns(batch["label"], n_rows, "A batch's label")
    if "base_margin" in info:
        info["base_margin"] = read_margins(info["base_margin"], n_rows, "A batch's base_margin")
    by_row = "qid" if "qid" in info else None if "group" in info else "weight"
    if by_row in info and info[by_row].shape[:1] != (n_rows,):
        raise ValueError(
            f"A batch's {by_row} has shape {info[by_row].shape}, but its table has {n_rows} rows."
        )
    return info


def join_infos(infos: Sequence[Batch]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    for info in infos:
        for name in info.keys() & _OF_COLUMNS:
            _check_agreement(name, joined.setdefault(name, info[name]), info[name])
    for name in _OF_ROWS:
        parts = [info[name] for info in infos if name in info]
        if 0 < len(parts) < len(infos):
            raise ValueError(
                f"Only {len(parts)} of {len(infos)} batches have a {name}. Give it for all or none."
            )
        if parts:
            joined[name] = np.concatenate(parts)
    return joined


def _check_agreement(name: str, first: Any, later: Any) -> None:
    lists = [np.asarray(each, object).ravel().tolist() for each in (first, later)]
    if name == "feature_types":  # one may stand for all columns
        lists = [each * max(map(len, lists)) if len(each) == 1 else each for each in lists]
    for column, (one, other) in enumerate(zip_longest(*lists)):
        if one != other and (name != "feature_types" or "c" in (one, other)):
            raise ValueError(
                f"The batches disagree on column {column}: {name} has {one!r} in one and {other!r} in a "
                "later one. Give all batches the same columns in the same order."
            )


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _paging_of(iterator: DataIter) -> Paging:
    given, prefix = iterator.min_cache_page_bytes, iterator.cache_prefix
    least = (
        _PAGE_BYTES if given is None else check_number("min_cache_page_bytes", given, "[0, inf)", Integral)
    )
    folder = None if prefix is None else Path(prefix) if Path(prefix).is_dir() else Path(prefix).parent
    if folder is not None and not folder.is_dir():
        raise ValueError(f"cache_prefix lies in {folder}, which does not exist.")
    return Paging(least, Storage(folder, iterator.on_host))


def _batches(iterator: DataIter) -> Iterator[Batch]:
    """Those that have rows."""
    given: list[Batch] = []

    def input_data(*, data: Any, **info: Any) -> None:
        info = {name: value for name, value in info.items() if value is not None}
        if unknown := info.keys() - {*_OF_ROWS, *_OF_COLUMNS}:
            raise TypeError(
                f"input_data does not take {min(unknown)}, only data and {_OF_ROWS + _OF_COLUMNS}."
            )
        given.append({"data": data, **info})

    iterator.reset()
    while (has_batch := iterator.next(input_data)) or given:
        if not has_batch or len(given) != 1:
            raise ValueError(
                "DataIter.next must either call input_data once and return True, or return False without a "
                f"call. It made {len(given)} call(s) and returned {has_batch!r}."
            )
        if count_rows(given[0]["data"]):
            yield given.pop()
        given.clear()
    iterator.reset()


def _mark(batch: Batch) -> tuple[int, int]:
    """Labels are read once, so rows that came in another order would meet the wrong ones."""
    labels = np.asarray(to_host(batch.get("label", ())), np.float64)
    checksum = zlib.crc32(repr(list(map(str, batch.get("feature_names", ())))).encode())
    for array in chain([labels], _contents(batch["data"])):
        if array.dtype == object:
            array = _hashes(array.ravel())
        checksum = zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data, checksum)
    return count_rows(batch["data"]), checksum


def _contents(X: Any) -> Iterator[np.ndarray]:
    """Host arrays that differ if the table does. Of one on a GPU, only some rows are fetched."""
    if (frame := open_frame(X, "A batch")) is not None:
        yield _hashes(frame.names)
        for column in map(frame.column, range(frame.shape[1])):
            # Codes may be dealt anew in each pass, so it is the rows' values that count.
            values = _hashes(column.values) if column.is_text else column.values
            if column.codes is not None:
                yield column.codes < 0
                values = values[column.codes[column.codes >= 0]]
            yield values
    elif issparse(X):
        matrix = X.tocsr()
        yield from (matrix.indptr, matrix.indices, matrix.data)
    elif is_on_device(X):
        with device_of(X):
            rows = to_host(as_device_array(X)[:: count_rows(X) // _FETCHED_ROWS + 1])
        yield rows
    else:
        yield np.asarray(to_host(X), object if isinstance(X, list | tuple) else None)


def _hashes(values: Iterable[Any]) -> np.ndarray:
    return np.fromiter((hash(str(value)) for value in values), np.int64)
