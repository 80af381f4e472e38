"""Messages between the workers of one training run, over Dask's own connections."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize

from gpuboost.backends.peers import Peers

_SMALL_BYTES = 2**16  # sending so much to every peer is quicker than a second exchange

_POSTS: "WeakValueDictionary[tuple[str, str], Post]" = WeakValueDictionary()  # by run and worker


class Unreachable(Exception):
    """The worker at the address in `args` does not answer."""


class _Parcel(NamedTuple):
    """Dask would take a bare list or dict apart."""

    content: Any


class Post:
    """A worker lays out its parcels, and each peer asks for its own. Asking a dead worker thus fails."""

    def __init__(self, run: str) -> None:
        self._run, self._worker = run, get_worker()
        self.address, self._loop = self._worker.address, self._worker.loop.asyncio_loop
        self._shelves: dict[Any, asyncio.Future[Any]] = defaultdict(self._loop.create_future)
        self._waiting: asyncio.Future[Any] | None = None
        self._is_closed = False
        _POSTS[run, self.address] = self
        self._worker.handlers["gpuboost_collect"] = _hand_over

    def exchange(self, label: str, parcels: Mapping[str, Any]) -> list[Any]:
        """Give each worker its parcel, and return those that they have for this one, in the same order."""
        return asyncio.run_coroutine_threadsafe(self._exchange(label, parcels), self._loop).result()

    def close(self) -> None:
        """End all waiting. It must be called on the event loop."""
        self._is_closed = True
        for shelf in self._shelves.values():
            if not shelf.done():
                shelf.set_result(None)
        if self._waiting is not None:
            self._waiting.cancel()

    async def take(self, label: str, receiver: str) -> _Parcel | None:
        parcel = None if self._is_closed else await self._shelves[label, receiver]
        self._shelves.pop((label, receiver), None)
        return parcel

    async def _exchange(self, label: str, parcels: Mapping[str, Any]) -> list[Any]:
        if self._is_closed:
            raise asyncio.CancelledError
        for address, content in parcels.items():
            self._shelves[label, address].set_result(_Parcel(content))
        self._waiting = asyncio.gather(*(self._collect(label, address) for address in parcels))
        return await self._waiting

    async def _collect(self, label: str, sender: str) -> Any:
        if sender == self.address:
            parcel = await self.take(label, sender)
        else:
            request = {"run": self._run, "sender": sender, "label": label, "receiver": self.address}
            try:
                parcel = (await self._worker.rpc(sender).gpuboost_collect(**request))["parcel"]
            except OSError:
                parcel = None
        if parcel is None:
            raise Unreachable(sender)
        return parcel.content


async def _hand_over(run: str, sender: str, label: str, receiver: str) -> dict[str, Any]:
    post = _POSTS.get((run, sender))
    return {"parcel": to_serialize(post and await post.take(label, receiver))}


class WorkerPeers(Peers):
    """The workers at `addresses`, which hold the rows of the table called `name`."""

    def __init__(
        self, post: Post, name: str, addresses: Sequence[str], runs: Sequence[range], n_rows: int
    ) -> None:
        self.size, self.runs, self.n_rows = len(addresses), runs, n_rows
        self._post, self._name, self._addresses, self._n_exchanges = post, name, addresses, 0

    def gather(self, value: Any) -> list[Any]:
        return self._exchange([value] * self.size)

    def add(self, integers: np.ndarray) -> np.ndarray:
        """Each worker adds up one slice and hands it round, so none sends more than twice the array."""
        own = _narrowed(integers)
        if own.nbytes * (self.size - 2) <= _SMALL_BYTES:
            for address, theirs in zip(self._addresses, self.gather(own), strict=True):
                if address != self._post.address:
                    integers += theirs
        else:
            part = np.sum(self._exchange(np.array_split(own.ravel(), self.size)), axis=0, dtype=np.int64)
            integers[...] = np.concatenate(self.gather(_narrowed(part))).reshape(integers.shape)
        return integers

    def _exchange(self, contents: Sequence[Any]) -> list[Any]:
        self._n_exchanges += 1
        parcels = dict(zip(self._addresses, contents, strict=True))
        return self._post.exchange(f"{self._name} {self._n_exchanges}", parcels)


def _narrowed(integers: np.ndarray) -> np.ndarray:
    """A copy to send. Most histograms fit 32 bits."""
    fits = integers.min(initial=0) >= -(2**31) and integers.max(initial=0) < 2**31
    return integers.astype(np.int32 if fits else np.int64)
