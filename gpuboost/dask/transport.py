"""Messages between the workers of one training run, over Dask's own connections."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize

from gpuboost.backends.communicator import Communicator

_SMALL_BYTES = 2**16  # sending so much to every peer is quicker than a second exchange

_TRANSPORTS: "WeakValueDictionary[tuple[str, str], Transport]" = WeakValueDictionary()  # by run and worker


class Unreachable(Exception):
    """The worker at the address in `args` does not answer."""


class _Message(NamedTuple):
    """Dask would take a bare list or dict apart."""

    content: Any


class Transport:
    """Each peer asks for its messages from the sender's outbox, so a dead sender is noticed."""

    def __init__(self, run: str) -> None:
        self._run, self._worker = run, get_worker()
        self.address, self._loop = self._worker.address, self._worker.loop.asyncio_loop
        self._outbox: dict[Any, asyncio.Future[Any]] = defaultdict(self._loop.create_future)
        self._waiting: asyncio.Future[Any] | None = None
        self._is_closed = False
        _TRANSPORTS[run, self.address] = self
        self._worker.handlers["gpuboost_collect"] = _serve

    def exchange(self, label: str, messages: Mapping[str, Any]) -> list[Any]:
        """Give each worker its message, and return those that they have for this one, in the same order."""
        return asyncio.run_coroutine_threadsafe(self._exchange(label, messages), self._loop).result()

    def close(self) -> None:
        """End all waiting. It must be called on the event loop."""
        self._is_closed = True
        for slot in self._outbox.values():
            if not slot.done():
                slot.set_result(None)
        if self._waiting is not None:
            self._waiting.cancel()

    async def take(self, label: str, receiver: str) -> _Message | None:
        message = None if self._is_closed else await self._outbox[label, receiver]
        self._outbox.pop((label, receiver), None)
        return message

    async def _exchange(self, label: str, messages: Mapping[str, Any]) -> list[Any]:
        if self._is_closed:
            raise asyncio.CancelledError
        for address, content in messages.items():
            self._outbox[label, address].set_result(_Message(content))
        self._waiting = asyncio.gather(*(self._collect(label, address) for address in messages))
        return await self._waiting

    async def _collect(self, label: str, sender: str) -> Any:
        if sender == self.address:
            message = await self.take(label, sender)
        else:
            request = {"run": self._run, "sender": sender, "label": label, "receiver": self.address}
            try:
                message = (await self._worker.rpc(sender).gpuboost_collect(**request))["message"]
            except OSError:
                message = None
        if message is None:
            raise Unreachable(sender)
        return message.content


async def _serve(run: str, sender: str, label: str, receiver: str) -> dict[str, Any]:
    transport = _TRANSPORTS.get((run, sender))
    return {"message": to_serialize(transport and await transport.take(label, receiver))}


class WorkerCommunicator(Communicator):
    """The workers at `addresses`, which hold the rows of the table called `name`."""

    def __init__(
        self, transport: Transport, name: str, addresses: Sequence[str], runs: Sequence[range], n_rows: int
    ) -> None:
        self.size, self.runs, self.n_rows = len(addresses), runs, n_rows
        self._transport, self._name, self._addresses, self._n_exchanges = transport, name, addresses, 0

    def allgather(self, value: Any) -> list[Any]:
        return self._exchange([value] * self.size)

    def allreduce(self, integers: np.ndarray) -> np.ndarray:
        """Each worker adds up one slice and hands it round, so none sends more than twice the array."""
        own = _narrowed(integers)
        if own.nbytes * (self.size - 2) <= _SMALL_BYTES:
            for address, theirs in zip(self._addresses, self.allgather(own), strict=True):
                if address != self._transport.address:
                    integers += theirs
        else:
            part = np.sum(self._exchange(np.array_split(own.ravel(), self.size)), axis=0, dtype=np.int64)
            integers[...] = np.concatenate(self.allgather(_narrowed(part))).reshape(integers.shape)
        return integers

    def _exchange(self, contents: Sequence[Any]) -> list[Any]:
        self._n_exchanges += 1
        messages = dict(zip(self._addresses, contents, strict=True))
        return self._transport.exchange(f"{self._name} {self._n_exchanges}", messages)


def _narrowed(integers: np.ndarray) -> np.ndarray:
    """A copy to send. Most histograms fit 32 bits."""
    fits = integers.min(initial=0) >= -(2**31) and integers.max(initial=0) < 2**31
    return integers.astype(np.int32 if fits else np.int64)
