"""What a CART tree is asked to do."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuboost.backends.layout import Array
from gpuboost.backends.twigs import Impurity
from gpuboost.training.params import UNLIMITED_DEPTH


@dataclass(frozen=True)
class TreeSettings:
    """scikit-learn's parameters of a tree, checked, and with fractions turned into counts."""

    impurity: Impurity
    n_targets: int
    n_classes: tuple[int, ...]  # of each target; empty for regression
    max_features: int
    max_depth: int = UNLIMITED_DEPTH
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    monotonic_cst: np.ndarray | None = None  # for one target of at most two classes
    max_bins: int | None = 255

    @property
    def is_binary_gini(self) -> bool:
        """The Gini impurity of two classes is twice the variance of the class, which is one sum fewer."""
        return self.impurity == Impurity.GINI and self.n_classes == (2,)


class Labels(NamedTuple):
    values: Array  # (n_rows, n_targets) float64, on the backend; a class is its index
    centre: float = 0.0  # a typical value of a regression target, from which histograms measure it
