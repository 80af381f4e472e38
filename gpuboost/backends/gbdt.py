"""The work between the trees of gradient boosting. kernels/gbdt.cuh declares the same in C++.

Losses are added in an order that only the number of rows decides. In each chunk of rows, lane `i` of 32 takes
rows `i`, `i + 32` and so on, and then the upper half of the lanes is added to the lower until one is left.
The chunks' sums are added in the same way. Without weights, a lane of a log loss multiplies its rows' terms
and takes one logarithm.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import CartTrees
from gpuboost.backends.layout import Array

CENTRE_ROWS = 128  # a centre is the median of fewer than twice this many rows
LEAST_CURVATURE = 1e-150  # a flatter leaf takes no step
N_TOTALS = 4  # the loss and the weight in the bag, and both out of it; without a bag, only the first


class GbdtLoss(IntEnum):
    SQUARED = 0
    PINBALL = 1
    HUBER = 2
    EXPONENTIAL = 3
    BINOMIAL = 4
    MULTINOMIAL = 5


class Ranked(IntEnum):
    """What a quantile is taken of."""

    DRAWS = 0  # the rows' random keys for this round: those up to the quantile are in the bag
    ERRORS = 1  # the absolute residuals of all rows, for Huber's delta
    RESIDUALS = 2  # those in the bag, in each leaf of the latest tree, for its step


class GbdtArgs(NamedTuple):
    loss: int
    n_outputs: int
    learning_rate: float
    slope_below: float  # the pinball loss's negative gradient where the label is below the score
    slope_above: float
    damping: float  # multiplies a Newton step
    weight_scale: float  # a quantile counts each weight times this, rounded, and at least 1
    rounds_seed: np.uint64  # has a key for each round, which has one for each tree and then one for the bag
    rows_seed: np.uint64  # has a key for each row; times the bag's key made odd, they stay distinct
    n_drawn: int


class ScoredRows(NamedTuple):
    """The rows to train on, or to validate on. Arrays are float64, and empty where they do not apply."""

    labels: Array
    weights: Array
    bag: Array  # the weight of each row that the round drew, and 0 for the others
    scores: Array  # (n_outputs, n_rows), always finite
    gradients: Array  # (n_outputs, n_rows), negated, and always finite
    residuals: Array  # for a loss that takes quantiles of them
    leaves: Array  # int32, in the latest tree
    chunk_totals: Array  # (N_TOTALS, n_chunks)
    totals: Array  # (most rounds + 1, N_TOTALS): row `i` is for when the buffer held `i` rounds
    n_rows: int
    chunk_rows: int


class GbdtState(NamedTuple):
    params: GbdtArgs
    rows: ScoredRows  # to train on
    trees: CartTrees
    steps: Array  # (most nodes, 1): of each leaf in `trees`, before the learning rate
    keys: Array  # (n_outputs,) uint64, for this round's trees
    centres: Array  # (n_outputs,): the median gradient of a few rows, which outliers cannot drag away


def chunk_rows_of(n_rows: int) -> int:
    """Short enough for a warp to finish soon, and long enough to leave at most 8,192 sums."""
    return 256 * -(-n_rows // 2**21)


class GbdtStages(ABC):
    """The steps of a round. On a GPU each only queues kernels, with the same arguments every time."""

    @abstractmethod
    def select(self, ranked: Ranked, level: float) -> None:
        """Find the lowest value with at least `level` of the weight at or below it. Draws need no level."""

    @abstractmethod
    def begin_round(self) -> None:
        """Fill the keys, the centres, the bag and Huber's gradients, after what they need was selected."""

    @abstractmethod
    def sum_leaves(self, output: int) -> None:
        """Give each leaf its Newton step, or add Huber's mean clipped deviation to its median."""

    @abstractmethod
    def add_steps(self, rows: ScoredRows, output: int) -> None:
        """Add the latest tree to one output's scores. A score that would overflow stays as it is."""

    @abstractmethod
    def compare(self, rows: ScoredRows, ends_round: bool) -> None:
        """Fill the gradients, residuals and totals. To end a round, first add the last output's steps."""
