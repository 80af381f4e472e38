"""The errors that a backend can add up, and the predictions that they are of.

kernels/measures.cu declares the same in C++.
"""

from enum import IntEnum

# Floats are added in one order on every device. A block of rows is dealt out to the lanes in turn, each lane
# adds its own, and the lanes are then folded in half until one is left.
BLOCK_ROWS = 1024
LANES = 32


class Link(IntEnum):
    """A function of a row's raw scores."""

    IDENTITY = 0
    SIGMOID = 1
    EXP = 2
    EXP_MINUS_ONE = 3
    STEP = 4  # 1 above 0, or else 0
    SORTED = 5
    SOFTMAX = 6
    # These take the row's class, and give one value:
    OWN_CLASS = 7  # its probability
    WRONG_CLASS = 8  # 1 if another class is the likeliest, or else 0


class Measure(IntEnum):
    """A function of a label, a prediction and, for some, a parameter."""

    PREDICTION = 0
    SQUARED = 1
    SQUARED_LOG = 2
    ABSOLUTE = 3
    ROOT_ABSOLUTE = 4
    RELATIVE = 5
    PSEUDO_HUBER = 6  # of a slope
    PINBALL = 7  # of a quantile
    LOG_LOSS = 8
    MISCLASSIFIED = 9  # of a threshold
    POISSON = 10
    GAMMA = 11
    TWEEDIE = 12  # of a variance power above 1
