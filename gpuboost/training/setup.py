"""What is settled on the host, and checked, before a device does any work."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.targets import check_magnitudes, check_size
from gpuboost.training.dataset import Dataset
from gpuboost.training.objectives import Objective
from gpuboost.training.params import number
from gpuboost.training.tree_params import TreeParams
from gpuboost.training.trees import Precision


@dataclass(frozen=True)
class BoostingParams(TreeParams):
    n_estimators: int = number(100, "[0, 2147483647]", Integral)
    early_stopping_rounds: int = number(0, "[0, inf)", Integral)
    base_score: Any = None  # checked by the objective


class Setup(NamedTuple):
    dataset: Dataset  # with the weights that training uses
    objective: Objective
    params: BoostingParams
    precision: Precision
    base_scores: np.ndarray


def set_up(dataset: Dataset, objective: Objective, params: BoostingParams) -> Setup:
    dataset = dataset.without_weightless_rows()
    objective.check_labels(dataset)
    labels, weights = dataset.labels, objective.training_weights(dataset)
    dataset = dataset._replace(weights=weights)
    lightest, heaviest = (1.0, 1.0) if weights is None else (float(weights.min()), float(weights.max()))
    check_magnitudes(labels, weights)
    base_scores = objective.base_scores(dataset, params.base_score)
    gradient_size = objective.gradient_size(dataset, base_scores)
    check_size("The largest weighted distance of y from base_score", heaviest * gradient_size, "y")

    # XGBoost ignores a gain up to 1e-6, and so cannot fit small labels. Here that floor shrinks with them.
    noise_gain = 1e-6 * min(1.0, heaviest * gradient_size**2)
    finest_shift = objective.gradient_bits + 1 - math.frexp(lightest)[1]
    return Setup(dataset, objective, params, Precision(noise_gain, finest_shift), base_scores)
