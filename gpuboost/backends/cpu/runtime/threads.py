"""Threads that share the tasks of a compiled loop.

A level of a small tree takes microseconds, less than waking a sleeping thread, so helpers wait inside
compiled code and nap only when no work has come for a while. Numba's own thread pools are no use here:
one aborts when two threads enter it, and another does not survive a fork.

Each thread is offered the same run of a loop's tasks every time, so that data stays in its core's cache. One
that has finished takes tasks from the far end of another's run: nobody waits for a helper that is not there.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import joblib
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.compiler import (
    atomic_add,
    compiled,
    element_pointer,
    inlined,
    internal,
    specialised,
)
from gpuboost.backends.cpu.runtime.numba_internals import emit_call, is_pending

# Places in the pool's state, an int64 array that its threads share.
# Those written often have a cache line each.
_LINE = 16  # two, in fact, since processors fetch them in pairs
_CLOSED, _SIZE, _IN_CALL, _FAILED, NOTE = range(5)  # the last is for call_graph.py
_FINISHED, _NAPS, _FIRST_QUEUE = _LINE, 2 * _LINE, 3 * _LINE
# A thread's queue. Its ticket has the end of its run in the high half, and the start in the low half.
_TICKET, _ENTRY, _ARGUMENTS, _LOCK, _QUEUE = 0, 1, 2, _LINE, 2 * _LINE

_LOOKS_PER_TURN, _TURNS_BEFORE_NAP = 4096, 1000  # after a turn, a waiting thread lets others have its core
_yield_processor = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)
_TASK_ENTRY = ir.FunctionType(cgutils.int32_t, [ir.IntType(64)] * 3)  # (arguments, task, worker) -> failed
_body: Any = None  # each loop that `parallel` makes has its own


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())  # honours affinity and container quotas


def count_threads(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None, 0 and -1 mean every core, -2 all but one, and so on."""
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, _usable_cores())
    # joblib sets this variable in its workers, so that a parallel grid search does not overload the machine.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(int(limit), _usable_cores()) if limit.isdigit() else _usable_cores()
    return max(1, cores + 1 + (n_jobs or -1))


class ThreadPool:
    """The calling thread and `size - 1` helpers, which start when they are first needed.

    A pool of one keeps no state while it runs, so several threads may use the same.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.state = np.zeros(_FIRST_QUEUE + size * _QUEUE, np.int64)
        self.state[_SIZE] = size
        self._helpers: list[threading.Thread] = []
        self._n_woken = self._n_failures = 0

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a compiled `function(state, *arguments)`, which may pass the state to `parallel_for`."""
        if is_pending(function):  # rather than have helpers spin while it compiles
            specialised(function, (self.state, *arguments))
        n_failures = self._n_failures
        if self.size == 1:
            function(self.state, *arguments)
        else:
            self._wake_helpers()
            function(self.state, *arguments)
            self.state[_IN_CALL] = 0
        if self.state.item(_FAILED):
            self._n_failures += 1  # first, since the failure may be that of another thread's call
            self.state[_FAILED] = 0
        if self._n_failures != n_failures:
            raise RuntimeError("A task of a compiled loop raised an exception")

    def for_each(self, loop: Callable[..., None], n_tasks: int, *arguments: Any) -> None:
        """Run each task below `n_tasks` of a `parallel` function."""
        self.run(loop, n_tasks, arguments)

    def _wake_helpers(self) -> None:
        while len(self._helpers) + 1 < self.size:
            if not self._helpers:
                self._alarm = threading.Semaphore(0)
            helper = threading.Thread(target=self._help, args=[len(self._helpers) + 1], daemon=True)
            helper.start()
            self._helpers.append(helper)
        self.state[_IN_CALL] = 1  # they stay awake, even if the function must first be loaded
        if n_asleep := self.state.item(_NAPS) - self._n_woken:
            self._n_woken += n_asleep
            self._alarm.release(n_asleep)

    def close(self) -> None:
        """End the helpers. A later `run` starts new ones."""
        if not self._helpers:
            return
        self.state[_CLOSED] = 1
        self._alarm.release(self.size)
        for helper in self._helpers:
            helper.join()
        self.state[_CLOSED] = self.state[_NAPS] = self._n_woken = 0
        self._helpers = []

    def _help(self, worker: int) -> None:
        while not self.state[_CLOSED]:
            _serve(self.state, worker)
            self._alarm.acquire()


@intrinsic
def _load(_: Any, state: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, state, *arguments), "acquire", 8)

    return types.int64(state, types.int64), generate


@intrinsic
def _exchange(_: Any, state: Any, place: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, state, *arguments[:2])
        return builder.atomic_rmw("xchg", pointer, arguments[2], "seq_cst")

    return types.int64(state, types.int64, types.int64), generate


@intrinsic
def _call_task(_: Any, entry: Any, arguments: Any, task: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK_ENTRY.as_pointer()), values[1:])

    return types.int32(*[types.int64] * 4), generate


@inlined
def run_task(state: np.ndarray, entry: int, arguments: int, task: int, worker: int) -> None:
    if _call_task(entry, arguments, task, worker):
        state[_FAILED] = 1


def new_task_entry(module: Any) -> tuple[Any, Any]:
    """A function for `run_task` to call, and a builder of its body."""
    entry = ir.Function(module, _TASK_ENTRY, module.get_unique_name("task_entry"))
    entry.linkage = "internal"
    return entry, ir.IRBuilder(entry.append_basic_block())


@inlined
def _queue_of(worker: int) -> int:
    return _FIRST_QUEUE + worker * _QUEUE


@inlined
def _is_open(ticket: int) -> bool:
    return ticket & 0xFFFFFFFF < ticket >> 32


@internal
def _work(state: np.ndarray, worker: int) -> None:
    """Run tasks until all are claimed."""
    n_done = 0
    for turn in range(state[_SIZE]):
        queue = _queue_of((worker + turn) % state[_SIZE])
        while _is_open(_load(state, queue + _TICKET)):
            ticket = atomic_add(state, queue + _TICKET, -(1 << 32) if turn else 1)
            if _is_open(ticket):
                # The loop cannot end before this task is reported, so its entry and arguments stay valid.
                task = (ticket >> 32) - 1 if turn else ticket & 0xFFFFFFFF
                run_task(state, state[queue + _ENTRY], state[queue + _ARGUMENTS], task, worker)
                n_done += 1
    atomic_add(state, _FINISHED, n_done)


@compiled
def _serve(state: np.ndarray, worker: int) -> None:
    idle_turns = 0
    while idle_turns < _TURNS_BEFORE_NAP and not _load(state, _CLOSED):
        idle_turns = 0 if _load(state, _IN_CALL) else idle_turns + 1
        for _ in range(_LOOKS_PER_TURN):
            if _is_open(_load(state, _queue_of(worker) + _TICKET)):
                _work(state, worker)
                idle_turns = 0
                break
        else:
            _yield_processor()
    atomic_add(state, _NAPS, 1)


@internal
def _lead(state: np.ndarray, n_tasks: int, entry: int, arguments: int) -> None:
    n_workers, goal = min(state[_SIZE], n_tasks), state[_FINISHED] + n_tasks
    if n_workers == 1:
        for task in range(n_tasks):
            run_task(state, entry, arguments, task, 0)
        return
    for worker in range(n_workers - 1, -1, -1):
        queue = _queue_of(worker)
        state[queue + _ENTRY], state[queue + _ARGUMENTS] = entry, arguments
        begin, end = n_tasks * worker // n_workers, n_tasks * (worker + 1) // n_workers
        _exchange(state, queue + _TICKET, begin + (end << 32))
    _work(state, 0)
    n_looks = 0
    while _load(state, _FINISHED) < goal:
        n_looks += 1
        if n_looks % _LOOKS_PER_TURN == 0:
            _yield_processor()


@intrinsic
def parallel_for(typing: Any, state: Any, n_tasks: Any, body: Any, arguments: Any) -> Any:
    """Run `body(task, worker, *arguments)` for each task below `n_tasks`, on the pool with this `state`."""
    int64 = types.int64
    body_signature = typing.resolve_function_type(body, (int64, int64, *map(types.unliteral, arguments)), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        on_stack = cgutils.alloca_once_value(builder, values[3])

        entry, inner = new_task_entry(builder.module)
        address, task, worker = entry.args
        unpacked = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, on_stack.type)))
        inner.ret(emit_call(context, inner, body, body_signature, [task, worker, *unpacked]))

        addresses = [builder.ptrtoint(pointer, ir.IntType(64)) for pointer in (entry, on_stack)]
        emit_call(context, builder, _lead, types.void(state, int64, int64, int64), [*values[:2], *addresses])

    return types.void(state, int64, body, arguments), generate


def parallel(body: Callable[..., None]) -> Any:
    """Compile `body(task, worker, *arguments)` as a loop for `ThreadPool.for_each`."""

    def loop(state: np.ndarray, n_tasks: int, arguments: tuple) -> None:
        parallel_for(state, n_tasks, _body, arguments)

    # As a global, since Numba's cache would not know a closure again in another process.
    own = FunctionType(loop.__code__, globals() | {"_body": internal(body)})
    own.__qualname__ = f"{body.__module__.rpartition('.')[2]}.{body.__name__}"
    return compiled(own)


@inlined
def pool_size(state: np.ndarray) -> int:
    return state[_SIZE]


@inlined
def even_tasks(state: np.ndarray, n_items: int, longest: int) -> tuple[int, int]:
    """A number of tasks that the threads can share equally, and their length."""
    n_tasks = max(-(-n_items // (longest * state[_SIZE])), 1) * state[_SIZE]
    return n_tasks, -(-n_items // n_tasks)


@inlined
def lock(state: np.ndarray, name: int) -> None:
    while _exchange(state, _queue_of(name % state[_SIZE]) + _LOCK, 1):
        _yield_processor()


@inlined
def unlock(state: np.ndarray, name: int) -> None:
    _exchange(state, _queue_of(name % state[_SIZE]) + _LOCK, 0)
