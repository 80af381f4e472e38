"""Dask collections as batches of rows, and what workers do to those."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, as_completed, futures_of, get_client

from gpuboost.backends.arrays import placed_like, to_host
from gpuboost.data.inference import BatchSummary
from gpuboost.data.table import Schema
from gpuboost.data.targets import read_classes, read_numbers
from gpuboost.native.iterator import Batch, count_rows


class Placed(NamedTuple):
    address: str  # of the worker that holds the table
    batch: Batch  # of futures


def client_or_default(client: Client | None) -> Client:
    if client is not None and not isinstance(client, Client):
        raise TypeError(
            f"The first argument must be a distributed.Client or None, got {type(client).__name__}."
        )
    client = client or get_client()
    if client.asynchronous:
        raise ValueError("gpuboost.dask does not work with an asynchronous Client. Use a blocking one.")
    return client


def by_rows(collection: Any, name: str) -> Any:
    """The collection with all of a row in one partition."""
    if not hasattr(collection, "npartitions"):
        kind = type(collection).__name__
        raise TypeError(f"{name} must be a Dask array, data frame or series, got {kind}.")
    is_split = isinstance(collection, da.Array) and max(collection.numblocks[1:], default=1) > 1
    return collection.rechunk({1: -1}) if is_split else collection


def delayed_batches(given: Mapping[str, Any]) -> list[Batch]:
    """Delayed parts for each partition of `given["data"]`. The others must be partitioned alike."""
    collections = {name: by_rows(value, name) for name, value in given.items() if value is not None}
    data = collections["data"]
    for name, other in collections.items():
        are_arrays = isinstance(data, da.Array) and isinstance(other, da.Array)
        if are_arrays and data.shape[0] == other.shape[0]:  # an unknown length is NaN
            collections[name] = other.rechunk({0: data.chunks[0]})
        elif other.npartitions != data.npartitions:
            raise ValueError(
                f"{name} has {other.npartitions} partitions, but data has {data.npartitions}. They must "
                "hold the same rows, partitioned alike."
            )
    # Optimising a graph lets go of the futures of a persisted collection.
    blocks = (each.to_delayed(optimize_graph=not futures_of(each)) for each in collections.values())
    lists = [each.ravel().tolist() if isinstance(each, np.ndarray) else each for each in blocks]
    parts = dict(zip(collections, lists, strict=True))
    for name, other in collections.items():
        if name != "data" and _may_have_swapped_rows(data, other):
            digests = map(dask.delayed(_index_digest), [*parts["data"], *parts[name]])
            check = dask.delayed(_check_partitions)(name, *digests)
            parts[name] = [dask.delayed(_once_checked)(part, check) for part in parts[name]]
    return [dict(zip(parts, batch, strict=True)) for batch in zip(*parts.values(), strict=True)]


def _may_have_swapped_rows(data: Any, other: Any) -> bool:
    """Whether both have an index, and nothing says that its values lie in the same partitions."""
    if not (hasattr(data, "divisions") and hasattr(other, "divisions")):
        return False
    return data.npartitions > 1 and not (data.known_divisions and data.divisions == other.divisions)


def _index_digest(part: Any) -> tuple[int, int]:
    """The length of the index, and a hash that ignores its order."""
    from dask.dataframe.dispatch import hash_object_dispatch

    return len(part), int(hash_object_dispatch(part.index, index=False).to_numpy().sum())


def _check_partitions(name: str, *digests: tuple[int, int]) -> None:
    """The digests are those of the data, then the other's. An unrelated index says nothing of the order."""
    (sizes, hashes), (own_sizes, own_hashes) = np.array(digests, np.uint64).reshape(2, -1, 2).swapaxes(1, 2)
    if (sizes == own_sizes).all() and hashes.sum() == own_hashes.sum() and (hashes != own_hashes).any():
        raise _misaligned(name)


def _once_checked(part: Any, _: None) -> Any:
    return part


def _misaligned(name: str) -> ValueError:
    return ValueError(
        f"The rows of {name} are in another order than those of data, by their index. Take both from one "
        f"persisted frame. To pair rows by position instead, pass {name} as a Dask array."
    )


def check_order(index: Any, part: Any, name: str) -> None:
    """Refuse a part whose index holds the values of the data's in another order."""
    own: Any = getattr(part, "index", None)
    if index is None or not hasattr(own, "equals") or own.equals(index):
        return
    if own.sort_values().equals(index.sort_values()):
        raise _misaligned(name)


def locate(client: Client, batches: Sequence[Batch]) -> list[Placed]:
    """Wait for the futures. Of the workers that have a copy of a table, choose the least loaded."""
    tables = [batch["data"] for batch in batches]
    list(as_completed(tables, loop=client.loop))
    holders, loads, placed = client.who_has(tables), Counter[str](), []
    for batch, table in zip(batches, tables, strict=True):
        # One that failed has no holder, and raises its error wherever it is used.
        address = min(holders.get(table.key) or client.nthreads(), key=loads.__getitem__)
        loads[address] += 1
        placed.append(Placed(address, batch))
    return placed


def aligned(batch: Batch) -> Batch:
    """The batch, once its parts are known to hold the same rows."""
    n_rows, index = count_rows(data := batch["data"]), getattr(data, "index", None)
    for name, part in batch.items():
        if count_rows(part) != n_rows:
            raise ValueError(
                f"A partition of {name} has {count_rows(part)} rows, but that of data has {n_rows}."
            )
        check_order(index, part, name)
    return batch


def prepared(batch: Batch, keeps_weightless: bool) -> Batch:
    weights = _weights_of(batch)
    if weights is None or keeps_weightless or weights.all():
        return batch
    return {name: part[placed_like(weights != 0, part)] for name, part in batch.items()}


class Reading(NamedTuple):
    """How the partitions of a table are to be read."""

    schema: Schema | None
    missing: float | None
    keeps_weightless: bool  # rows
    drops_weightless_categories: bool


def summarize_batch(reading: Reading, types: Sequence[str] | None, batch: Batch) -> BatchSummary | None:
    """The columns are those of all its rows, as in one process. The size counts the rows that are kept."""
    if not count_rows(X := aligned(batch)["data"]):
        return None
    weights = _weights_of(batch)
    counted = weights if reading.drops_weightless_categories else None
    summary = BatchSummary.of(X, reading.schema, reading.missing, types, counted)
    if weights is None or reading.keeps_weightless:
        return summary
    return summary._replace(sizes=[n_kept] if (n_kept := int(np.count_nonzero(weights))) else [])


def _weights_of(batch: Batch) -> np.ndarray | None:
    if "weight" not in batch:
        return None
    return read_numbers(np.asarray(to_host(batch["weight"])).ravel(), count_rows(batch["data"]), "weight")


def classes_in(batch: Batch) -> np.ndarray | None:
    n_rows = count_rows(batch["label"])
    return read_classes(batch["label"], n_rows, least=1)[0] if n_rows else None
