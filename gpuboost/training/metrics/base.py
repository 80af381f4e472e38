"""What all metrics share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.training.dataset import Dataset
from gpuboost.training.objectives import Objective
from gpuboost.training.objectives.params import ObjectiveParams
from gpuboost.training.params import check_number

Scorer: TypeAlias = Callable[[Array], float]  # of raw scores, (n_outputs, n_rows)


class Metric(ABC):
    """Its score has the same bits on every backend."""

    higher_is_better = False
    ranks_rows = False  # so peers must share their scores

    def __init__(self, name: str, params: ObjectiveParams) -> None:
        self.name, self._params, self._title = name, params, f"eval_metric {name!r}"
        self._read_suffix(name.partition("@")[2] if "@" in name else None)

    def _read_suffix(self, suffix: str | None) -> None:
        """Take in what follows the @."""
        if suffix is not None:
            raise ValueError(f"{self._title} takes nothing after an @.")

    def _number_in(self, suffix: str | None, interval: str) -> float:
        try:
            value = float(suffix or "")
        except ValueError:
            raise ValueError(f"{self._title} needs a number after an @.") from None
        return check_number(f"The number of {self._title}", value, interval)

    def check(self, objective: Objective, dataset: Dataset, whose: str = "") -> None:
        """Refuse outputs or labels that it cannot score. `whose` follows "the labels" in an error."""
        if not self._suits(objective):
            raise ValueError(
                f"{self._title} does not suit {objective.name} with {objective.n_outputs} output(s) for "
                f"{objective.n_targets} target(s). Its own metric is {objective.default_metric!r}."
            )
        self._check_labels(objective, dataset.whole() if self._gathers(dataset) else dataset, whose)

    def _gathers(self, dataset: Dataset) -> bool:
        return self.ranks_rows and dataset.peers.size > 1

    def _suits(self, objective: Objective) -> bool:
        return objective.n_outputs == objective.n_targets

    @abstractmethod
    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None: ...

    def scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer:
        """Check the labels, and put what scoring needs on the device, once."""
        if self._gathers(dataset):
            of_all = self.scorer(backend, objective, dataset.whole())
            return lambda scores: of_all(
                backend.upload(dataset.peers.whole(backend.download(scores).T).T.copy())
            )
        self.check(objective, dataset)
        score = self._scorer(backend, objective, dataset)

        def finite_score(scores: Array) -> float:
            if not math.isfinite(result := score(scores)):
                raise OverflowError("Training diverged: a score is no longer finite. Lower learning_rate.")
            return result

        return finite_score

    @abstractmethod
    def _scorer(self, backend: Backend, objective: Objective, dataset: Dataset) -> Scorer: ...


def fetch(backend: Backend, total: Array) -> float:
    """The value of a total that is on the device."""
    return backend.download(total).item()
