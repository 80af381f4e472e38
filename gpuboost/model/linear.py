"""The model of the linear booster."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A row's raw scores are `base_scores + bias + weights @ row`, in which a missing value counts as 0."""

    base_scores: np.ndarray  # (n_outputs,) a row's base margin takes their place
    bias: np.ndarray  # (n_outputs,)
    weights: np.ndarray  # (n_outputs, n_features)
    n_rounds: int

    @classmethod
    def untrained(cls, n_features: int, base_scores: np.ndarray) -> Self:
        return cls(base_scores, np.zeros(len(base_scores)), np.zeros((len(base_scores), n_features)), 0)

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)
