"""Sampling rows by the size of their gradients, and scaling up those kept so that sums stay unbiased."""

from types import ModuleType

import numpy as np

from gpuboost.backends.layout import Array
from gpuboost.training.randomness import fractions_of, mix
from gpuboost.training.sums import to_fixed_point

_HESSIAN_SHARE = 0.1  # of a row's squared size, as in XGBoost
_LARGEST_STAT = 2.0**127


def sample_by_gradient(xp: ModuleType, stats: Array, share: float, key: int) -> Array:
    """One tree's `stats`, (n_rows, 2), with zeros in all but about `share` of the rows.

    A row's chance is its size over a threshold, up to 1. That gives the sums their least variance.
    """
    gradients, hessians = stats[:, 0].astype(np.float64), stats[:, 1].astype(np.float64)
    sizes = to_fixed_point(xp.sqrt(gradients * gradients + _HESSIAN_SHARE * hessians * hessians), xp)[0]
    ascending, n_rows = sizes.astype(np.int64), len(sizes)
    ascending.sort()
    # If all rows above some place are sure to be kept, the others share the draws that are left.
    draws_left = share * n_rows - (n_rows - 1 - xp.arange(n_rows)).astype(np.float64)
    first = min(int((1 - share) * n_rows) + 1, n_rows - 1)
    below = xp.cumsum(ascending, out=xp.empty(n_rows, np.int64)).astype(np.float64)
    threshold = xp.maximum((below[first:] / draws_left[first:]).min(), 1.0)

    chances = xp.minimum(xp.maximum(sizes, 1).astype(np.float64) / threshold, 1.0)
    is_kept = fractions_of(mix(np.uint64(key), xp.arange(n_rows).astype(np.uint64))) < chances
    scaled = stats.astype(np.float64) * (is_kept / chances)[:, None]
    return xp.maximum(xp.minimum(scaled, _LARGEST_STAT), -_LARGEST_STAT).astype(np.float32)
