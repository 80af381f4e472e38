"""A worker's exception, in a form that always reaches the client."""

import pickle
import traceback
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import NamedTuple, Self

from distributed.protocol.pickle import dumps

_LOOP_SIGNALS = (StopIteration, CancelledError)  # the client's event loop would not pass these on


class Failure(NamedTuple):
    """Dask never answers an actor's call if it cannot unpickle the result, so this holds no objects."""

    pickled: bytes
    summary: str  # the type and the message
    note: str

    @classmethod
    def of(cls, error: BaseException, address: str) -> Self:
        note = f"On the worker at {address}:\n{''.join(traceback.format_exception(error))}"
        error.__cause__ = error.__context__ = error.__traceback__ = None  # the note has them
        pickled = b""
        with suppress(Exception):
            pickled = dumps(error)
        return cls(pickled, _summary(error), note)

    def error(self) -> Exception:
        """The exception itself if it can be rebuilt here, or else a RuntimeError with its text."""
        error: Exception = RuntimeError(self.summary)
        with suppress(Exception):
            rebuilt = pickle.loads(self.pickled)
            is_plain = isinstance(rebuilt, Exception) and not isinstance(rebuilt, _LOOP_SIGNALS)
            if is_plain and _summary(rebuilt) == self.summary:
                error = rebuilt
        error.add_note(self.note)
        return error


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
