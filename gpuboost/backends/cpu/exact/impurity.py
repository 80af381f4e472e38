"""A node's sums, and the best threshold along its sorted rows. The twin of kernels/impurity.cuh.

Each node has a fixed-point scale of its own, so a deep node is as precise as the root. Sums are whole
numbers below 2**52, which floats add exactly and so in any order.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.arithmetic import bit_length, log, power_of_two
from gpuboost.backends.cpu.runtime.compiler import at, inlined, int64, prefetch
from gpuboost.backends.exact import ExactParams, Impurity, Sample

_VARIANCE, _GINI, _ENTROPY = map(int, Impurity)
# The usual cases get loops of their own from the compiler, with their sums in registers.
_ONE_SUM, _RUNNING_SQUARES, _ANY = range(3)


class Tally(NamedTuple):
    """One worker's copy of a node's rows, and its sums."""

    weights: np.ndarray  # room for three times the most rows
    amounts: np.ndarray  # (n_targets, most rows) the weighted target, or the place of the class
    totals: np.ndarray  # (n_values,)
    left: np.ndarray  # (n_values,)
    present: np.ndarray  # (n_values,) the values whose total is not 0


class Totals(NamedTuple):
    n_present: int
    is_pure: bool
    has_exact_squares: bool  # the weights have so few bits that no square of a sum is rounded
    weight: float  # in fixed point, as is the least weight of a leaf
    min_weight: float
    lowest: float  # a mean of the last value is `lowest + spread * sum / weight`
    spread: float


class Threshold(NamedTuple):
    score: float
    place: int  # of the last present key on the left
    left_mean: float
    right_mean: float


@inlined
def _exponent(x: float) -> int:
    """A power of two above `x`, and not so low that its inverse overflows."""
    return max((int64(np.float64(x).view(np.int64)) >> 52) - 1022, -900)


@inlined
def _total_targets(n: int, weight: float, tally: Tally, values: np.ndarray) -> tuple[float, float, float]:
    """Returns the impurity, the last target's lowest value, and the spread of all: 0 if they are constant."""
    impurity = widest = low = 0.0
    for target in range(len(values)):
        low = high = tally.amounts[target, 0]
        for i in range(n):
            low, high = min(low, tally.amounts[target, i]), max(high, tally.amounts[target, i])
        tally.totals[target], widest = low, max(widest, high - low)
    spread, shrink = power_of_two(_exponent(widest)), power_of_two(-_exponent(widest))
    for target in range(len(values)):
        total = squares = 0  # as integers, whose sums the compiler may reorder into vectors
        low, weights, amounts = tally.totals[target], tally.weights, tally.amounts[target]
        for i in range(n):
            fraction = (amounts[i] - low) * shrink
            amount = amounts[i] = np.rint(weights[i] * fraction)
            total, squares = total + int64(amount), squares + int64(np.rint(amount * fraction))
        mean = total / weight
        tally.totals[target], values[target] = total, low + spread * mean
        impurity += max(squares / weight - mean * mean, 0.0) * spread * spread
    return impurity, low, spread if widest > 0.0 else 0.0


@inlined
def impurity_of_share(share: float, is_entropy: bool) -> float:
    """What a class with this share of a node's weight adds to its impurity."""
    if share <= 0.0 or share >= 1.0:
        return 0.0
    return share * (-1.4426950408889634 * log(share) if is_entropy else 1.0 - share)


@inlined
def _total_classes(n: int, weight: float, tally: Tally, values: np.ndarray, is_entropy: bool) -> float:
    """Returns the impurity."""
    impurity = 0.0
    for k in range(len(values)):
        tally.totals[k] = 0.0
    for target in range(len(tally.amounts)):
        for i in range(n):
            tally.totals[at(int64(tally.amounts[target, i]))] += tally.weights[i]
    for k in range(len(values)):
        values[k] = tally.totals[k] / weight
        impurity += impurity_of_share(values[k], is_entropy)
    return impurity


@inlined
def total_rows(
    rows: np.ndarray,
    subtree: Any,
    sample: Sample,
    params: ExactParams,
    tally: Tally,
    node: Any,
    values: np.ndarray,
) -> Totals:
    """Copy the rows to `tally`, and fill in the node's weight, impurity and values."""
    n, weights, heaviest = len(rows), sample.weights[subtree.tree], 0.0
    for i in range(n):
        tally.weights[i] = weights[rows[i]]
        heaviest = max(heaviest, weights[rows[i]])
        prefetch(sample.labels, int64(rows[i]) * params.n_targets)
    for target in range(params.n_targets):
        for i in range(n):
            tally.amounts[target, i] = sample.labels[rows[i], target]
    shift = 52 - bit_length(n) - _exponent(heaviest)
    scale, weight, bits = power_of_two(shift), 0, 0
    for i in range(n):
        tally.weights[i] = max(np.rint(tally.weights[i] * scale), 1.0)
        weight, bits = weight + int64(tally.weights[i]), bits | int64(tally.weights[i])

    lowest, spread = 0.0, 1.0
    if params.impurity == _VARIANCE:
        impurity, lowest, spread = _total_targets(n, float(weight), tally, values)
    else:
        impurity = _total_classes(n, float(weight), tally, values, params.impurity == _ENTROPY)
    node.n_rows, node.weight, node.impurity = n, weight * power_of_two(-shift), impurity / params.n_targets

    n_present = 0
    for k in range(params.n_values):
        tally.present[n_present] = k
        n_present += tally.totals[k] != 0.0
    is_pure = spread == 0.0 if params.impurity == _VARIANCE else n_present == params.n_targets
    has_exact_squares = bits % 2**26 == 0 and params.impurity == _GINI and params.n_targets == 1
    min_weight = subtree.min_weight * (float(weight) if subtree.depth == 0 else scale)
    return Totals(n_present, is_pure, has_exact_squares, float(weight), min_weight, lowest, spread)


@inlined
def split_score(on_left: float, on_right: float, left_weight: float, right_weight: float) -> float:
    """From each child's squared sums."""
    return (on_left * right_weight + on_right * left_weight) / (left_weight * right_weight)


@inlined
def _x_log_x(x: float) -> float:
    return x * log(max(x, 1.0))


@inlined
def _sweep(
    keys: np.ndarray,
    order: np.ndarray,
    n_left_missing: int,
    tally: Tally,
    totals: Totals,
    limits: tuple[float, float, int],
    params: ExactParams,
    case: int,
) -> Threshold:
    n, (lower, upper, direction) = len(keys), limits
    last = params.n_values - 1
    left_weight, left_sum, total_sum = 0.0, 0.0, tally.totals[last]
    on_left = on_right = 0.0
    for k in range(0 if case == _ONE_SUM else params.n_values):
        tally.left[k] = 0.0
        on_right += tally.totals[k] * tally.totals[k]
    best, first_place = Threshold(-np.inf, 0, 0.0, 0.0), max(0, params.min_leaf_rows - 1 - n_left_missing)

    # Negative places are the missing rows at the end, when they go left.
    for place in range(-n_left_missing, n - n_left_missing - params.min_leaf_rows):
        i = at(order[at(place + n if place < 0 else place)])
        weight = tally.weights[i]
        left_weight += weight
        if case == _ONE_SUM:
            left_sum += tally.amounts[0, i]
        elif case == _RUNNING_SQUARES:
            k = at(int64(tally.amounts[0, i]))
            twice_left = 2.0 * tally.left[k] + weight
            on_left, on_right = (
                on_left + weight * twice_left,
                on_right - weight * (2.0 * tally.totals[k] - twice_left),
            )
            tally.left[k] += weight
        else:
            for target in range(params.n_targets):
                amount, is_variance = tally.amounts[target, i], params.impurity == _VARIANCE
                tally.left[at(target if is_variance else int64(amount))] += amount if is_variance else weight
        if place < first_place or keys[at(place)] == keys[at(place + 1)]:
            continue

        right_weight = totals.weight - left_weight
        if case == _ONE_SUM:
            on_left, on_right = left_sum * left_sum, (total_sum - left_sum) * (total_sum - left_sum)
        elif case == _ANY:
            on_left, on_right, left_sum = 0.0, 0.0, tally.left[last]
            for j in range(totals.n_present):
                k = at(tally.present[j])
                left, right = tally.left[k], tally.totals[k] - tally.left[k]
                on_left += _x_log_x(left) if params.impurity == _ENTROPY else left * left
                on_right += _x_log_x(right) if params.impurity == _ENTROPY else right * right
        if case == _ANY and params.impurity == _ENTROPY:
            on_left -= params.n_targets * _x_log_x(left_weight)
            score = on_left + (on_right - params.n_targets * _x_log_x(right_weight))
        else:
            score = split_score(on_left, on_right, left_weight, right_weight)

        if case != _ANY:  # nothing else can forbid the split, so the best is kept without a branch
            best = Threshold(max(score, best.score), place if score > best.score else best.place, 0.0, 0.0)
        elif score > best.score and min(left_weight, right_weight) >= totals.min_weight:
            left_mean = totals.lowest + totals.spread * (left_sum / left_weight)
            right_mean = totals.lowest + totals.spread * ((total_sum - left_sum) / right_weight)
            is_within = lower <= min(left_mean, right_mean) and max(left_mean, right_mean) <= upper
            if direction == 0 or (is_within and (left_mean - right_mean) * direction <= 0.0):
                best = Threshold(score, place, left_mean, right_mean)
    return best


@inlined
def best_threshold(
    keys: np.ndarray,
    order: np.ndarray,
    n_left_missing: int,
    tally: Tally,
    totals: Totals,
    subtree: Any,
    direction: int,
    params: ExactParams,
) -> Threshold:
    """The first of the best places to part sorted `keys`, with the last `n_left_missing` on the left."""
    limits = (subtree.lower, subtree.upper, direction)
    is_free = direction == 0 and totals.min_weight == 0.0
    if is_free and params.n_values == 1:
        return _sweep(keys, order, n_left_missing, tally, totals, limits, params, _ONE_SUM)
    if is_free and totals.has_exact_squares:
        return _sweep(keys, order, n_left_missing, tally, totals, limits, params, _RUNNING_SQUARES)
    return _sweep(keys, order, n_left_missing, tally, totals, limits, params, _ANY)
