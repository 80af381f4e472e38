"""Calling the workers of one training run from the client, and noticing when one is lost."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any

from distributed import Actor, Client, Future

from gpuboost.dask.partitions import Placed, locate
from gpuboost.dask.transport import Unreachable
from gpuboost.dask.worker import TrainingActor, TrainingJob, stay_busy
from gpuboost.native.iterator import Batch

SILENCE_SECONDS = 40.0  # a worker sends the scheduler a heartbeat every few seconds
_POLL_SECONDS = 1.0
_MAX_RELOCATIONS = 3


class WorkerLostError(RuntimeError):
    """A worker died, or stopped answering, while it was training."""

    def __str__(self) -> str:
        return (
            f"The worker at {self.args[0]} was lost, and its rows with it, so training has stopped. Its log "
            "may say why; most often it ran out of memory. To go on from a TrainingCheckPoint, train again "
            "with xgb_model set to the last one."
        )


class WorkerGroup:
    """Work that must run on certain workers, which Dask would wait for without end if one died."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tasks: dict[str, Future] = {}
        self._reservations: dict[str, Future] = {}
        self._actors: dict[str, Any] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last of each, and when that was noticed

    def reserve(self, batches: Sequence[Batch]) -> list[Placed]:
        """Find the partitions, and keep the cluster from closing their workers as idle until `close`."""
        for _ in range(_MAX_RELOCATIONS):
            with suppress(WorkerLostError):  # it was already retiring, and Dask has moved its partitions
                return self._reserve_holders(batches)
        return self._reserve_holders(batches)

    def _reserve_holders(self, batches: Sequence[Batch]) -> list[Placed]:
        placed, submit = locate(self._client, batches), partial(self._client.submit, pure=False)
        addresses = {each.address for each in placed} - self._reservations.keys()
        reservations = {address: submit(stay_busy, workers=[address]) for address in addresses}
        try:
            # A retiring worker takes no more tasks, so one that runs this is staying.
            self._wait([(address, submit(int, workers=[address])) for address in addresses])
        except BaseException:
            self._client.cancel(list(reservations.values()))
            raise
        self._reservations |= reservations
        return placed

    def map(self, function: Callable[[Any], Any], placed: Sequence[Placed]) -> list[Any]:
        """Apply a function to each partition where it lies."""
        submit = partial(self._client.submit, function, pure=False)
        return self._wait([(address, submit(batch, workers=[address])) for address, batch in placed])

    def start(self, job: TrainingJob, partitions: Mapping[str, Sequence[Sequence[Batch]]]) -> None:
        """Start an actor, which lives until `close`, on each worker, with its partitions of each table."""
        for address, own in partitions.items():
            self._tasks[address] = self._client.submit(
                TrainingActor, job, own, actor=True, workers=[address], pure=False
            )
        self._wait(list(self._tasks.items()))
        with self._client.as_current():  # an Actor would otherwise call through the default client
            self._actors = {
                address: Actor(TrainingActor, address, task.key) for address, task in self._tasks.items()
            }

    def call(self, method: str, *arguments: Any, on_first_only: bool = False) -> list[Any]:
        """What each actor's method returns. The first error ends the wait: the others may never return."""
        actors = list(self._actors.items())[: 1 if on_first_only else None]
        return self._wait([(address, _call(address, actor, method, arguments)) for address, actor in actors])

    def close(self) -> None:
        calls = [self._submit(_close(actor)) for actor in self._actors.values()]
        futures.wait(calls, timeout=_POLL_SECONDS)
        # A traceback may keep their futures alive.
        self._client.cancel([*self._tasks.values(), *self._reservations.values()])

    def _submit(self, call: Awaitable[Any]) -> futures.Future[Any]:
        async def awaited() -> Any:
            return await call

        return asyncio.run_coroutine_threadsafe(awaited(), self._client.loop.asyncio_loop)

    def _wait(self, calls: Sequence[tuple[str, Awaitable[Any]]]) -> list[Any]:
        started = [self._submit(call) for _, call in calls]
        try:
            while True:
                done, pending = futures.wait(started, _POLL_SECONDS, futures.FIRST_EXCEPTION)
                for call in done:
                    call.result()
                if not pending:
                    return [call.result() for call in started]
                self._check_heartbeats({address for address, _ in calls})
        finally:
            for call in started:
                call.cancel()

    def _check_heartbeats(self, addresses: set[str]) -> None:
        # `Client.scheduler_info` may answer from a cache that lists few of the workers, or none.
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        now = time.monotonic()
        for address in addresses:
            if address not in workers:
                raise WorkerLostError(address)
            beat, noticed = self._heartbeats.get(address, (None, now))
            if beat != workers[address]["last_seen"]:
                self._heartbeats[address] = (workers[address]["last_seen"], now)
            elif now - noticed > SILENCE_SECONDS:
                raise WorkerLostError(address)


async def _call(address: str, actor: Any, method: str, arguments: Sequence[Any]) -> Any:
    try:
        value, failure = await actor.call(method, *arguments)
    except (OSError, RuntimeError) as cause:  # Dask raises either for an actor that it cannot reach
        raise WorkerLostError(address) from cause
    if failure is not None:
        error = failure.error()
        raise WorkerLostError(*error.args) if isinstance(error, Unreachable) else error
    return value


async def _close(actor: Any) -> None:
    """Even naming a lost actor's method raises. In here, that error stays in a future that no one reads."""
    await actor.close()
