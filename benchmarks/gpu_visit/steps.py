"""Runs commands one after another within a time limit, whatever becomes of each."""

import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from benchmarks import ROOT
from benchmarks.results import write_whole


class Step(NamedTuple):
    name: str
    command: Sequence[str]
    share: float  # of the time, relative to the other steps'
    log: str = "visit.log"


class Outcome(NamedTuple):
    step: str
    status: str  # "passed", "not run", "running", or what went wrong
    seconds: float = 0.0
    budget: float = 0.0


def run_steps(
    steps: Sequence[Step], seconds: float, out: Path, environment: Mapping[str, str]
) -> list[Outcome]:
    """A step's budget is its share of the time that is left, so what one does not use goes to the rest."""
    deadline = time.monotonic() + seconds
    outcomes = [Outcome(step.name, "not run") for step in steps]

    def note(index: int, outcome: Outcome) -> None:
        outcomes[index] = outcome
        write_whole(out / "visit.json", json.dumps([each._asdict() for each in outcomes], indent=1) + "\n")

    for index, step in enumerate(steps):
        start = time.monotonic()
        budget = (deadline - start) * step.share / sum(later.share for later in steps[index:])
        if budget <= 0:
            break
        note(index, Outcome(step.name, "running", budget=budget))
        with (out / step.log).open("a") as log:
            print(f"\n=== {step.name}: {shlex.join(step.command)}", file=log, flush=True)
            status = _run(step.command, budget, log, environment)
            note(index, Outcome(step.name, status, time.monotonic() - start, budget))
            summary = f"{step.name}: {status}, after {outcomes[index].seconds:.0f} of {budget:.0f} s"
            print(f"\n=== {summary}", file=log)
        print(summary, flush=True)
    return outcomes


def _run(command: Sequence[str], budget: float, log: TextIO, environment: Mapping[str, str]) -> str:
    try:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    except OSError as error:
        return f"could not start ({error.strerror})"
    try:
        code = process.wait(budget)
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        # Also after a step that ended, since a process that it left behind would slow the next.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver may never exit
            process.wait(2)
    return "passed" if code == 0 else f"failed (exit status {code})"
