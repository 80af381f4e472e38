"""Where `train` gets its rounds from: this process, or the workers that hold a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gpuboost.native.booster import Booster
from gpuboost.native.matrix import DMatrix
from gpuboost.native.state import CustomMetric, CustomObjective, Scores, State

# It adds a round, and gives a function that reads the scores. If it is told that they will be read late, that
# function is the first to wait for the device.
AddRound = Callable[[Any, bool], Callable[[], Scores]]


class Functions(NamedTuple):
    """The user's own."""

    objective: CustomObjective | None
    metric: CustomMetric | None
    metric_takes_margins: bool

    def allow_batches(self, state: State) -> bool:
        """Whether the scores of several rounds can be read at once, and it pays."""
        return self.objective is None and self.metric is None and state.is_asynchronous


class RemoteMatrix(ABC):
    @abstractmethod
    def rounds(
        self, booster: Booster, evals: Sequence[tuple[Any, str]], functions: Functions
    ) -> AbstractContextManager[AddRound]:
        """As `local_rounds`."""


def add_local_round(
    state: State,
    dtrain: DMatrix,
    evals: Sequence[tuple[DMatrix, str]],
    functions: Functions,
    reads_late: bool,
) -> Callable[[], Scores]:
    state.update(dtrain, functions.objective)
    if reads_late:
        return state.queue_scores(evals)
    return state.evaluate(evals, functions.metric, functions.metric_takes_margins).copy


@contextmanager
def local_rounds(
    booster: Booster, dtrain: DMatrix, evals: Sequence[tuple[DMatrix, str]], functions: Functions
) -> Iterator[AddRound]:
    """Bin the rows, and hold them on the device for the length of the `with` block."""
    state = booster._state
    for matrix, name in evals:
        state.watch(matrix, name)
    plan = state.plan(dtrain, functions.objective is not None)
    with state.device(plan) as backend:
        try:
            state.begin(plan, [matrix for matrix, _ in evals])
            state.device_name = backend.name
            yield lambda model, reads_late: add_local_round(
                model._state, dtrain, evals, functions, reads_late
            )
        finally:
            state.abandon()
            if dtrain._is_temporary:
                plan.rows.source.forget()
