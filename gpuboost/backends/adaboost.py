"""The work between the trees of AdaBoost. kernels/adaboost.cu declares the same in C++.

Sums are in fixed point, as in training/sums.py: one pass finds the largest term, and the next adds them up.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import CartTrees
from gpuboost.backends.layout import Array

LEAST_WEIGHT = 2.0**-52  # of a total of 1, so that a row which was long right can come back


class RowLoss(IntEnum):
    """R2's losses are of a row's error as a share of the largest. None falls as the error grows."""

    MISCLASSIFIED = 0  # SAMME's
    LINEAR = 1
    SQUARE = 2
    EXPONENTIAL = 3


class AdaBoostArgs(NamedTuple):
    loss: int
    learning_rate: float
    n_rivals: float  # the number of other classes; 1 for values
    useless_error: float  # a tree with this much error, or with none, has weight 0 and changes no row's
    seed: np.uint64  # has a key for each round


class AdaBoostState(NamedTuple):
    """Arrays are float64, by row, unless they say otherwise."""

    params: AdaBoostArgs
    labels: Array  # (n_rows, 1)
    weights: Array  # SAMME's must start with a total of 1
    class_weights: Array  # empty if there are none
    tree_weights: Array  # (1, n_rows): `weights` itself for SAMME without class weights
    losses: Array  # zeros at first
    leaves: Array  # int32, in the latest tree
    keys: Array  # (1,) uint64: this round's, which is the seed's first to begin with
    history: Array  # (most trees, 2): the error and the weight of each tree in the buffer
    n_rows: int


class AdaBoostStages(ABC):
    """The steps of a round. On a GPU each only queues kernels, with the same arguments every time."""

    @abstractmethod
    def reweigh_rows(self) -> None:
        """Shift weight to the rows that the last tree, if any, did badly on, and fill `tree_weights`.

        For R2 those count the draws of a weighted bootstrap.
        """

    @abstractmethod
    def weigh_tree(self, trees: CartTrees) -> None:
        """Fill the rows' losses and the latest tree's row of the history, and move on to the next key."""
