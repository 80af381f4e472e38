"""Seeds, and the keys that the backends' random numbers are hashes of."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def read_seed(random_state: Any) -> int:
    """The seed that `random_state` stands for. None is 0, so that results repeat by default."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None:
        return 0
    if not isinstance(random_state, Integral):
        raise ValueError(f"random_state must be an integer, a NumPy generator or None, got {random_state!r}.")
    return int(random_state) % 2**63


def read_fresh_seed(random_state: Any) -> int:
    """As `read_seed`, but None draws from NumPy's global state, as it does in scikit-learn."""
    return read_seed(check_random_state(None) if random_state is None else random_state)


def keys_of(seed: int, numbers: range) -> np.ndarray:
    """Those outputs of the SplitMix64 generator seeded with `seed`, as uint64. No two are equal."""
    keys = (np.arange(numbers.start, numbers.stop, dtype=np.uint64) + np.uint64(1)) * np.uint64(
        0x9E3779B97F4A7C15
    ) + np.uint64(seed)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys
