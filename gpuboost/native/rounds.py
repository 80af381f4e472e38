"""Where `train` gets its rounds from: this process, or the workers that hold a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from gpuboost.native.booster import Booster
from gpuboost.native.matrix import DMatrix
from gpuboost.native.state import CustomMetric, CustomObjective

Scores = list[tuple[str, str, float]]  # with the names of the eval set and of the metric
AddRound = Callable[[Booster], Scores]


class Functions(NamedTuple):
    """The user's own."""

    objective: CustomObjective | None
    metric: CustomMetric | None
    metric_takes_margins: bool


class RemoteMatrix(ABC):
    @abstractmethod
    def rounds(
        self, booster: Booster, evals: Sequence[tuple[Any, str]], functions: Functions
    ) -> AbstractContextManager[AddRound]:
        """As `local_rounds`."""


@contextmanager
def local_rounds(
    booster: Booster, dtrain: DMatrix, evals: Sequence[tuple[DMatrix, str]], functions: Functions
) -> Iterator[AddRound]:
    """Bin the rows, and hold them on the device for the length of the `with` block."""

    def add_round(model: Booster) -> Scores:
        model._state.update(dtrain, functions.objective)
        return model._state.evaluate(evals, functions.metric, functions.metric_takes_margins)

    state = booster._state
    for matrix, name in evals:
        state.watch(matrix, name)
    plan = state.plan(dtrain, functions.objective is not None)
    with state.device(plan) as backend:
        try:
            state.begin(plan, [matrix for matrix, _ in evals])
            state.device_name = backend.name
            yield add_round
        finally:
            state.abandon()
            if dtrain._is_temporary:
                plan.rows.source.forget()
