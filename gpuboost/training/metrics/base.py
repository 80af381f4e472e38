"""What all metrics share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array, Targets
from gpuboost.backends.objectives import Link, Measure
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives import Objective
from gpuboost.training.objectives.params import ObjectiveParams
from gpuboost.training.params import check_number


class Reduction(NamedTuple):
    """A metric on one eval set: the device reduces the predictions to totals, and the host does the rest."""

    queue: Callable[[Array, Array], None]  # of the linked scores, and the cells for the totals
    finish: Callable[[list[float]], float]
    n_totals: int = 1


class Metric(ABC):
    """Its score has the same bits on every backend."""

    higher_is_better = False
    ranks_rows = False  # so workers must share their scores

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
        return self.ranks_rows and dataset.comm.size > 1

    def _suits(self, objective: Objective) -> bool:
        return objective.n_outputs == objective.n_targets

    @abstractmethod
    def _check_labels(self, objective: Objective, dataset: Dataset, whose: str) -> None: ...

    def link(self, objective: Objective) -> Link:
        """What it needs of the raw scores."""
        return objective.link

    def prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction:
        """Check the labels, and put what scoring needs on the device, once."""
        if self._gathers(dataset):
            of_all = self.prepare(backend, objective, dataset.whole())

            def queue(predictions: Array, out: Array) -> None:
                of_all.queue(
                    backend.upload(dataset.comm.whole(backend.download(predictions).T).T.copy()), out
                )

            return of_all._replace(queue=queue)
        self.check(objective, dataset)
        return self._prepare(backend, objective, dataset)

    @abstractmethod
    def _prepare(self, backend: Backend, objective: Objective, dataset: Dataset) -> Reduction: ...


def share_of_terms(
    backend: Backend, terms_of: Callable[[Array], Array], n_terms: int, factors: Array, constant: float = 0.0
) -> Reduction:
    """A score of at most 1: a constant, and up to `n_terms` times their factors. Empty factors are all 1."""
    add_up = backend.summer(Measure.PREDICTION, 0.0, n_terms)

    def queue(predictions: Array, out: Array) -> None:
        terms = terms_of(predictions)
        add_up(Targets(terms, factors, terms), out)

    return Reduction(queue, lambda totals: min(totals[0] + constant, 1.0))
