"""Scoring the eval sets after each round, and deciding when to stop."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.training.dataset import Dataset
from gpuboost.training.metrics import Metric, make_metric
from gpuboost.training.objectives import Objective


def choose_metrics(params: Mapping[str, Any], objective: Objective) -> list[Metric]:
    """Those in `eval_metric`, or else the objective's own."""
    default = [] if params.get("disable_default_eval_metric") else [objective.default_metric]
    return [make_metric(name, params) for name in dict.fromkeys(params.get("eval_metric") or default)]


class Scorer:
    """The metrics of one eval set. Rows of weight 0 do not count."""

    def __init__(
        self, backend: Backend, objective: Objective, dataset: Dataset, metrics: Sequence[Metric]
    ) -> None:
        rows = dataset.weighted_rows()
        self._rows = None if rows is None else backend.upload(rows)
        dataset = dataset.without_weightless_rows()
        self._scorers = {metric.name: metric.scorer(backend, objective, dataset) for metric in metrics}

    def __call__(self, scores: Array) -> dict[str, float]:
        scores = scores if self._rows is None else scores.take(self._rows, axis=1)
        return {name: scorer(scores) for name, scorer in self._scorers.items()}


@dataclass
class Patience:
    """Keeps the best round, and runs out after `rounds` more that did not beat it by over `min_delta`."""

    rounds: int
    higher_is_better: bool
    min_delta: float = 0.0
    best_round: int | None = None
    best_score: float = math.nan

    def runs_out(self, index: int, score: float) -> bool:
        gain = score - self.best_score if self.higher_is_better else self.best_score - score
        is_first_number = math.isnan(self.best_score) and not math.isnan(score)
        if self.best_round is None or is_first_number or gain > self.min_delta:
            self.best_round, self.best_score = index, score
        return index - self.best_round >= self.rounds
