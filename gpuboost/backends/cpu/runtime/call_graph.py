"""Calls of compiled loops, noted once and then repeated without Python: the CPU's answer to a CUDA graph.

Unpacking a loop's arguments from Python takes longer than a level of a small tree.
"""

from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.compiler import compiled, element_pointer, specialised
from gpuboost.backends.cpu.runtime.numba_internals import emit_repeated_call, own_arguments
from gpuboost.backends.cpu.runtime.threads import NOTE, ThreadPool, new_task_entry, run_task

_NOTE_WORDS = 512  # at most


class CallGraph:
    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._notes = array("q")  # each is its length, a task's entry, and that task's arguments
        self._arguments: list[tuple] = []  # the notes point into them

    def add(self, function: Callable[..., None], *arguments: Any) -> None:
        """Note a call as `ThreadPool.run` would make it. The function must begin by asking `is_recorded`."""
        note, state = np.zeros(_NOTE_WORDS, np.int64), self._pool.state
        state[NOTE] = note.ctypes.data
        try:
            function(state, *arguments)
        finally:
            state[NOTE] = 0
        assert note[0], "the function ran"
        self._notes.frombytes(note[: note[0]].tobytes())
        self._arguments.append(arguments)

    def player(self) -> Callable[[], None]:
        notes = np.frombuffer(self._notes, np.int64)
        return partial(self._play, specialised(_play, (self._pool.state, notes)), notes)

    def _play(self, entry: Callable[..., None], notes: np.ndarray) -> None:
        self._pool.run(entry, notes)


@compiled
def _play(state: np.ndarray, notes: np.ndarray) -> None:
    place = 0
    while place < len(notes):
        run_task(state, notes[place + 1], notes[place + 2 :].ctypes.data, 0, 0)
        place += notes[place]


@intrinsic
def is_recorded(_: Any, state: Any) -> Any:
    """Whether a graph has recorded this call of the calling function, which must then return at once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parameters, word = own_arguments(context, builder), ir.IntType(64)
        kind = ir.LiteralStructType([word, word, ir.LiteralStructType([each.type for each in parameters])])
        n_words = context.get_abi_sizeof(kind) // 8
        assert n_words <= _NOTE_WORDS

        entry, inner = new_task_entry(builder.module)
        noted = inner.load(inner.inttoptr(entry.args[0], kind.elements[2].as_pointer()))
        inner.ret(emit_repeated_call(inner, builder.function, cgutils.unpack_tuple(inner, noted)))

        address = builder.load(element_pointer(context, builder, state, arguments[0], word(NOTE)))
        with builder.if_then(is_noted := cgutils.is_not_null(builder, address)):
            fields = [
                word(n_words),
                builder.ptrtoint(entry, word),
                cgutils.make_anonymous_struct(builder, parameters),
            ]
            note = builder.inttoptr(address, kind.as_pointer())
            builder.store(cgutils.make_anonymous_struct(builder, fields), note)
        return is_noted

    return types.boolean(state), generate
