"""What is settled on the host, and checked, before a device does any work."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost.backends.peers import Peers
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import check_magnitudes, check_size
from gpuboost.training.objectives import Objective
from gpuboost.training.params import Checked, choice, number
from gpuboost.training.xgb.tree_params import TreeParams
from gpuboost.training.xgb.trees import Precision

_CUSTOM_BASE_SCORE = 0.5  # XGBoost's
_CUSTOM_PRECISION = Precision(noise_gain=1e-6, finest_shift=126)


@dataclass(frozen=True)
class DartParams(Checked):
    rate_drop: float = number(0.0, "[0, 1]")
    skip_drop: float = number(0.0, "[0, 1]")
    one_drop: int = number(0, "[0, 1]", Integral)
    sample_type: str = choice("uniform", "weighted")
    normalize_type: str = choice("tree", "forest")


@dataclass(frozen=True)
class LinearParams(Checked):
    feature_selector: str = choice("cyclic", "shuffle", "random", "thrifty", "greedy")
    top_k: int = number(0, "[0, inf)", Integral)
    tolerance: float = number(0.0, "[0, inf)")


@dataclass(frozen=True)
class BoostingParams(TreeParams, DartParams, LinearParams):
    booster: str = choice("gbtree", "dart", "gblinear")
    base_score: Any = None  # checked by the objective

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """As `checked`, with the defaults that depend on the booster."""
        defaults = {"learning_rate": 0.5, "reg_lambda": 0.0} if given.get("booster") == "gblinear" else {}
        return cls.checked({**defaults, **given})


class Setup(NamedTuple):
    dataset: Dataset  # the rows and the weights that training uses; its table is not read
    kept_rows: np.ndarray | None  # where those rows were, if some of weight 0 are left out
    objective: Objective
    params: BoostingParams
    precision: Precision
    base_scores: np.ndarray
    given_weights: np.ndarray | None  # of those rows, before the objective rescales them


def set_up(
    dataset: Dataset, objective: Objective, params: BoostingParams, base_scores: np.ndarray | None = None
) -> Setup:
    """`base_scores` are those of a model to continue."""
    kept_rows = dataset.weighted_rows()
    dataset = dataset.without_weightless_rows()
    objective.check_labels(dataset)
    given_weights = dataset.weights
    dataset = replace(dataset, weights=objective.training_weights(dataset))
    lightest, heaviest = check_extremes(dataset)
    if base_scores is None:
        base_scores = objective.base_scores(dataset, params.base_score)
    gradient_size = dataset.peers.highest(objective.gradient_size(dataset, base_scores))
    check_size("The largest weighted distance of y from base_score", heaviest * gradient_size, "y")

    # XGBoost ignores a gain up to 1e-6, and so cannot fit small labels. Here that floor shrinks with them.
    noise_gain = 1e-6 * min(1.0, heaviest * gradient_size**2)
    finest_shift = objective.gradient_bits + 1 - math.frexp(lightest)[1]
    precision = Precision(noise_gain, finest_shift)
    return Setup(dataset, kept_rows, objective, params, precision, base_scores, given_weights)


def set_up_custom(
    dataset: Dataset, objective: Objective, params: BoostingParams, base_scores: np.ndarray | None = None
) -> Setup:
    """For gradients that the user computes, who alone knows what the labels and weights mean."""
    if base_scores is None:
        given = _CUSTOM_BASE_SCORE if params.base_score is None else params.base_score
        base_scores = objective.base_scores(dataset, given)
    return Setup(dataset, None, objective, params, _CUSTOM_PRECISION, base_scores, dataset.weights)


def check_extremes(dataset: Dataset, whose: str = "") -> tuple[float, float]:
    """Refuse labels or weights of an unusable size. Returns the least and the greatest weight."""
    weights = np.ones(2) if dataset.weights is None else _extremes(dataset.weights, dataset.peers)
    check_magnitudes(_extremes(dataset.labels, dataset.peers), weights, whose)
    return float(weights[0]), float(weights[1])


def _extremes(values: np.ndarray, peers: Peers) -> np.ndarray:
    return np.array([peers.lowest(values.min()), peers.highest(values.max())])
