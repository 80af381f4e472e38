"""A process for one library, so that its threads, memory and crashes stay its own."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from benchmarks import ROOT, memory
from benchmarks.families import UnsupportedError
from benchmarks.trials import Entry


class WorkerError(Exception):
    """Why a call gave no result, in words for the table."""


class Worker:
    def __init__(self, entry: Entry, environment: Mapping[str, str], timeout: float) -> None:
        self._connection, theirs = Pipe()
        self._entry, self._timeout = entry, timeout
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                cwd=ROOT,
                env={**os.environ, **environment},
                stdout=2,  # the standard output is for the table
                pass_fds=[theirs.fileno()],
            )

    def call(self, function: Callable[[Entry], Any]) -> Any:
        """`function` of the entry, run in the process."""
        try:
            self._connection.send((function, self._entry))
            if not self._connection.poll(self._timeout):
                raise WorkerError(f"stopped after {self._timeout:g} s")
            result, problem = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerError(f"crashed: {cause}") from None
        if problem:
            raise WorkerError(problem)
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()


def _answer(function: Callable[[Entry], Any], entry: Entry) -> tuple[Any, str | None]:
    try:
        result = function(entry)
        memory.release_host_memory()  # the next library needs the room
        if entry.job.device == "cuda":
            memory.release_device_memory()
    except UnsupportedError as error:
        return None, f"unsupported: {error}"
    except Exception as error:
        traceback.print_exc()
        return None, f"failed: {type(error).__name__}: {error}"
    return result, None


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as parent, suppress(EOFError):
        while True:
            parent.send(_answer(*parent.recv()))
