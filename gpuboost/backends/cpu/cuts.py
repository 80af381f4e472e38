"""Where the bins of sorted features end. The twin of backends/cuts.py, which gives the rule."""

import numpy as np

from gpuboost.backends.cpu.compiler import at, compiled, inlined
from gpuboost.backends.cuts import MASS_PER_ROW, REFINEMENTS


@inlined
def _find_gaps(keys: np.ndarray, masses: np.ndarray, ends: np.ndarray, gaps: np.ndarray) -> int:
    """Fill in the key before each gap between values, and its mass. Returns their number."""
    missing, n_runs, mass = np.iinfo(keys.dtype).max, 0, 0
    for i in range(len(keys)):
        mass += masses[i] if len(masses) else 1
        ends[at(n_runs)], gaps[at(n_runs)] = keys[i], mass
        is_end = keys[i] != (keys[at(i + 1)] if i + 1 < len(keys) else missing)
        n_runs, mass = n_runs + is_end, mass * (not is_end)
    for run in range(n_runs - 1):
        gaps[run] = (gaps[run] + gaps[at(run + 1)]) * MASS_PER_ROW
    return max(n_runs - 1, 0)


@inlined
def _choose_width(gaps: np.ndarray, n_bins: int) -> int:
    width = 2**62
    for _ in range(1 + REFINEMENTS):
        light_mass = n_heavy = 0
        for run in range(len(gaps)):
            light_mass += gaps[run] if gaps[run] < width else 0
            n_heavy += gaps[run] >= width
        width = light_mass // max(n_bins - n_heavy, 1) + 1
    return width


@compiled
def cut_sorted(
    keys: np.ndarray, masses: np.ndarray, n_bins: int, cuts: np.ndarray, counts: np.ndarray, gaps: np.ndarray
) -> None:
    """Begin each row of `cuts` with a feature's. `counts` gets their number, and that of its gaps."""
    for feature in range(len(keys)):
        own = cuts[feature]
        n_gaps = _find_gaps(keys[feature], masses[feature], own, gaps)
        width = 1 if n_gaps < n_bins else _choose_width(gaps[:n_gaps], n_bins)
        n_cuts = passed = 0
        for run in range(n_gaps):
            passed += min(gaps[run], width)
            if passed >= width:
                own[at(n_cuts)], n_cuts, passed = own[run], n_cuts + 1, passed - width
        counts[0, feature], counts[1, feature] = n_cuts, n_gaps
