"""A process for one library, so that its threads, memory and crashes stay its own. It serves many rows."""

import gc
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

import psutil

from benchmarks import ROOT, memory
from benchmarks.families import UnsupportedError
from benchmarks.trials import Bench, Entry


class WorkerError(Exception):
    """Why a call gave no result, in words for the table."""


class Worker:
    def __init__(self, environment: Mapping[str, str], timeout: float) -> None:
        self._connection, theirs = Pipe()
        self._timeout = timeout
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno())],
                cwd=ROOT,
                env={**os.environ, **environment},
                stdout=2,  # the standard output is for the table
                pass_fds=[theirs.fileno()],
            )

    def call(self, request: Entry | Callable[[Bench], Any]) -> Any:
        """An entry sets up the process's bench. A function, such as a method of Bench, is called on it."""
        try:
            self._connection.send(request)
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
        if self._process.poll() is None:
            process = psutil.Process(self._process.pid)
            for each in [process, *process.children(recursive=True)]:  # such as joblib's and Dask's
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self._process.wait()
        self._connection.close()


class _Server:
    def answer(self, request: Entry | Callable[[Bench], Any]) -> tuple[Any, str | None]:
        try:
            return self._do(request), None
        except UnsupportedError as error:
            return None, f"unsupported: {error}"
        except Exception as error:
            traceback.print_exc()
            return None, f"failed: {type(error).__name__}: {error}"

    def _do(self, request: Entry | Callable[[Bench], Any]) -> Any:
        if isinstance(request, Entry):
            self._bench, self._device = Bench(request), request.job.device
            return None
        result = request(self._bench)
        if request is Bench.close:
            del self._bench
            memory.release_host_memory()
            gc.freeze()  # what is left is modules, and each later collection would take 0.1 s to visit them
        if self._device == "cuda":
            memory.release_device_memory()  # the next library needs the room
        return result


if __name__ == "__main__":
    server = _Server()
    with Connection(int(sys.argv[1])) as parent, suppress(EOFError):
        while True:
            parent.send(server.answer(parent.recv()))
