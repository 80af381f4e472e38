"""What both backends' stages for classes agree on. kernels/classes.cu has the same constants.

A row's statistics are its class and its weight, and a node's sums are 0 and its weight. A node has a
histogram of weights by class and bin for each feature that it draws, and subtracts none. It draws and orders
its features as the exact splitter would, so it matters little which of the two splits it.
"""

import itertools
import math

from gpuboost.backends.exact import SMALL_NODE_ROWS

# A split is scored on so many leading bits of the node's weight, whose squares add up exactly in an int64.
WEIGHT_BITS = 31
NOISE = 2.0**-40  # a smaller fall in impurity is rounding

_MAX_CELLS = 2**20  # of one feature's histogram
_CELLS_PER_ROW = 8  # scanning so many takes as long as sorting and sweeping a row


def min_rows(n_classes: int, max_bins: int) -> int:
    """The fewest rows that repay a node's histograms. `max_bins` is that of `Columns`."""
    return max(SMALL_NODE_ROWS + 1, n_classes * max_bins // _CELLS_PER_ROW)


def suits(n_rows: int, n_classes: int, max_bins: int) -> bool:
    """Whether the level loop can take a table of this shape, and would split any node of it."""
    return n_classes * max_bins <= _MAX_CELLS and n_rows >= min_rows(n_classes, max_bins)


def draw_modulus(n_features: int) -> int:
    """The least prime that is at least `n_features`."""
    numbers = itertools.count(max(n_features, 2))
    return next(n for n in numbers if all(n % d for d in range(2, math.isqrt(n) + 1)))
