"""Seeds, and the keys that the backends' random numbers are hashes of."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpuboost.backends.layout import Array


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


def mix(keys: Array, counters: Array) -> Array:
    """Output `counters` of the SplitMix64 generators seeded with `keys`. Arrays are uint64."""
    counters = np.array([counters], np.uint64) if isinstance(counters, int) else counters
    keys = (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + keys
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys


def keys_of(seed: int, numbers: range) -> np.ndarray:
    """Those outputs of the generator seeded with `seed`, as uint64. No two are equal."""
    return mix(np.uint64(seed), np.arange(numbers.start, numbers.stop, dtype=np.uint64))


def key_of(seed: int, number: int) -> int:
    """One of `keys_of`, which can seed a generator in its turn."""
    return int(keys_of(seed, range(number, number + 1))[0])


def fractions_of(keys: Array) -> Array:
    """A uniform float64 in (0, 1) for each uint64 key."""
    return ((keys >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52
