"""Where the bins of sorted features end. Integer operations only, so NumPy and CuPy agree."""

from types import ModuleType

import numpy as np

from gpuboost.backends.keys import missing_key
from gpuboost.backends.layout import Array

MASS_PER_ROW = 512  # so that the mass of a bin need not be a whole number of rows
REFINEMENTS = 4


def cut_sorted(xp: ModuleType, keys: Array, masses: Array | None, n_bins: int) -> tuple[Array, Array, Array]:
    """As `Backend.cut_sorted`, with the results on the device."""
    n_features, n_rows = keys.shape
    ends_run = keys != missing_key(keys.dtype)
    ends_run[:, :-1] &= keys[:, :-1] != keys[:, 1:]
    ends = xp.flatnonzero(ends_run)
    feature = ends // n_rows
    run_masses = ends + 1 - feature * n_rows
    run_masses[1:] = xp.minimum(run_masses[1:], ends[1:] - ends[:-1])
    if masses is not None:
        before = _sums_before(xp, masses.ravel())
        run_masses = before[ends + 1] - before[ends + 1 - run_masses]
    is_cut, counts, is_exact = cut_runs(xp, feature, run_masses, n_features, n_bins)
    return keys.ravel()[ends[xp.flatnonzero(is_cut)]], counts, is_exact


def _sums_before(xp: ModuleType, values: Array) -> Array:
    """The sum before each item, and of all."""
    sums = xp.zeros(len(values) + 1, np.int64)
    xp.cumsum(values, out=sums[1:])
    return sums


def cut_runs(
    xp: ModuleType, feature: Array, run_masses: Array, n_features: int, n_bins: int
) -> tuple[Array, Array, Array]:
    """Whether a cut follows each run of equal values; and by feature, how many do and whether all do.

    Runs are sorted by feature and value. Each gap between neighbouring values weighs as much as the runs on
    both sides of it, and a cut falls wherever the running mass passes a multiple of `width`. No gap counts
    for more than one `width`, so a common value gets one bin to itself, and the bins that it would have
    filled go to the other values.
    """
    firsts = xp.searchsorted(feature, xp.arange(n_features + 1))

    def totals(sums: Array) -> Array:
        at_firsts = sums[firsts]
        return at_firsts[1:] - at_firsts[:-1]

    mass = xp.zeros(len(feature), np.int64)
    mass[:-1] = (run_masses[:-1] + run_masses[1:]) * MASS_PER_ROW * (feature[:-1] == feature[1:])

    is_exact = firsts[1:] - firsts[:-1] <= n_bins
    width = xp.where(is_exact, 1, totals(_sums_before(xp, mass)) // n_bins + 1)
    for _ in range(REFINEMENTS):
        is_heavy = mass >= width[feature]
        if not is_heavy.any():
            break
        spare_bins = xp.maximum(n_bins - totals(_sums_before(xp, is_heavy)), 1)
        width = totals(_sums_before(xp, mass * ~is_heavy)) // spare_bins + 1

    widths = width[feature]
    capped = xp.minimum(mass, widths)
    sums = _sums_before(xp, capped)
    return (sums[1:] - sums[firsts][feature]) % widths < capped, totals(sums) // width, is_exact
