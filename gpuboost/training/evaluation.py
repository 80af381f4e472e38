"""Scoring the eval sets after each round, and deciding when to stop."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuboost.training.dataset import Dataset
from gpuboost.training.metrics import higher_is_better, make_metric
from gpuboost.training.objectives import Objective


def choose_metrics(names: Any, objective: Objective, eval_sets: Sequence[Dataset]) -> list[str]:
    """The checked list of metrics for an `eval_metric` of None, one name or several."""
    names = list(names) if isinstance(names, list | tuple) else [names] * (names is not None)
    for name in names:
        make_metric(name, {})
        if name != "auc" and (name in ("mlogloss", "merror")) != (objective.n_outputs > 1):
            raise ValueError(f"eval_metric must be one that suits {objective.name}, got {name!r}.")
    for index, eval_set in enumerate(eval_sets):
        if "auc" in names and eval_set.labels.min() == eval_set.labels.max():
            raise ValueError(f"eval_metric 'auc' needs two classes, but eval_set[{index}] has only one.")
    return list(dict.fromkeys(names)) or [objective.default_metric]


@dataclass
class History:
    """Each round's scores, by eval set and metric. The last metric on the last set picks the best round."""

    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    best_round: int | None = None
    best_score: float | None = None

    def add_round(self, index: int, results: list[dict[str, float]]) -> None:
        for set_index, result in enumerate(results):
            for metric, score in result.items():
                self.scores.setdefault(f"validation_{set_index}", {}).setdefault(metric, []).append(score)
        metric, score = list(results[-1].items())[-1]
        sign = 1 if higher_is_better(metric) else -1
        if self.best_score is None or sign * score > sign * self.best_score:
            self.best_round, self.best_score = index, score

    def describe_round(self, index: int) -> str:
        """The line that XGBoost prints."""
        return f"[{index}]" + "".join(
            f"\t{name}-{metric}:{values[index]:.5f}"
            for name, metrics in self.scores.items()
            for metric, values in metrics.items()
        )
