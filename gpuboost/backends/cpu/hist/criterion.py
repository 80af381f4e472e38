"""Second-order gain with L1 and L2 penalties. The twin of kernels/criterion.cuh."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.compiler import inlined
from gpuboost.backends.layout import GrowParams

_RELATIVE_NOISE = 2.0**-40
_MARGIN = 1 - 2.0**-18  # for the rounding in screens: of float32, or of a difference of 62-bit sums
_LEAST_ROUGH_BAR = 2.0**-100


class Criterion(NamedTuple):
    """The parameters as they apply to one tree, whose sums come in its own fixed-point units."""

    gradient_unit: float
    hessian_unit: float
    min_hessian: float
    reg_lambda: float
    reg_alpha: float
    is_plain: bool  # no weight is shrunk or bounded, so `plain_score` gives the bits of `split_score`


class Limits(NamedTuple):
    """What one node asks of its children's weights, if it splits on one feature."""

    lower: float
    upper: float
    direction: float
    offset: float  # bounds can make a score negative; this lifts any that gains above 0


@inlined
def criterion_of(tree: Any, params: GrowParams) -> Criterion:
    min_hessian = max(params.min_child_weight, tree.unit[1])
    is_plain = (params.reg_alpha == 0.0) & (params.max_step == np.inf) & (not params.is_monotone)
    return Criterion(tree.unit[0], tree.unit[1], min_hessian, params.reg_lambda, params.reg_alpha, is_plain)


@inlined
def limits_of(node: Any, direction: int) -> Limits:
    return Limits(node.lower, node.upper, float(direction), -min(node.score, 0.0))


@inlined
def shrunk_neg_gradient(gradient: int, criterion: Criterion) -> float:
    """A leaf's weight, but for its bounds, is this over H + lambda, its regularised hessian."""
    neg_gradient = -(gradient * criterion.gradient_unit)
    return neg_gradient - min(max(neg_gradient, -criterion.reg_alpha), criterion.reg_alpha)


@inlined
def _leaf(gradient: int, reg_hessian: float, criterion: Criterion, limits: Limits) -> tuple[float, float]:
    """A leaf's weight, and twice the loss that it saves, both times H + lambda."""
    step = min(
        max(shrunk_neg_gradient(gradient, criterion), limits.lower * reg_hessian), limits.upper * reg_hessian
    )
    neg_gradient = -(gradient * criterion.gradient_unit)
    return step, step * (2.0 * neg_gradient - step) - 2.0 * criterion.reg_alpha * abs(step)


@inlined
def _reg_hessians(
    left: tuple[int, int], total: tuple[int, int], criterion: Criterion
) -> tuple[float, float, bool]:
    """Those of both children, and whether both may exist."""
    hessians = left[1] * criterion.hessian_unit, (total[1] - left[1]) * criterion.hessian_unit
    is_heavy = min(hessians[0], hessians[1]) >= criterion.min_hessian
    return hessians[0] + criterion.reg_lambda, hessians[1] + criterion.reg_lambda, is_heavy


@inlined
def plain_score(
    left: tuple[int, int], total: tuple[int, int], criterion: Criterion, limits: Limits, is_directed: bool
) -> float:
    """The score of a split if weights were free, which no other exceeds."""
    a, c = left[0] * criterion.gradient_unit, (total[0] - left[0]) * criterion.gradient_unit
    b, d, is_heavy = _reg_hessians(left, total, criterion)
    return (a * a * d + c * c * b) / (b * d) if is_heavy else 0.0


@inlined
def split_score(
    left: tuple[int, int], total: tuple[int, int], criterion: Criterion, limits: Limits, is_directed: bool
) -> float:
    """The scores of both children together, with one division. 0 if the split is not allowed.

    Only a threshold between values `is_directed`: no constraint orders the missing ones against the rest.
    """
    b, d, is_heavy = _reg_hessians(left, total, criterion)
    left_step, a = _leaf(left[0], b, criterion, limits)
    right_step, c = _leaf(total[0] - left[0], d, criterion, limits)
    score = (a * d + c * b) / (b * d) + limits.offset
    is_ordered = (limits.direction * (right_step * b - left_step * d) >= 0.0) | (not is_directed)
    return score if is_heavy & is_ordered & (score > 0.0) else 0.0


@inlined
def fixed_penalty(criterion: Criterion) -> float:
    """Lambda, in the tree's fixed point."""
    return criterion.reg_lambda / criterion.hessian_unit


@inlined
def bar_of(node: Any, best: Any, criterion: Criterion) -> float:
    """The plain score, in fixed point, below which no split of `node` is worth a closer look."""
    bar = max(best.score + min(node.score, 0.0), node.score, 0.0)
    return bar * (_MARGIN * criterion.hessian_unit / criterion.gradient_unit**2)


@inlined
def might_reach(
    bar: float,
    gradients: np.ndarray,
    hessians: np.ndarray,
    extra: tuple[int, int],
    total: tuple[int, int],
    criterion: Criterion,
) -> bool:
    """False only if no left child of these sums plus `extra` has a plain score of `bar`.

    This takes float32 and no division. All terms are positive, and a score that overflows passes.
    """
    rough_bar = np.float32(bar if bar > _LEAST_ROUGH_BAR else 0.0)
    penalty = np.float32(fixed_penalty(criterion))
    least = np.float32(_MARGIN * (criterion.min_hessian + criterion.reg_lambda) / criterion.hessian_unit)
    rest, n_passing = (total[0] - extra[0], total[1] - extra[1]), np.int32(0)
    for i in range(len(gradients)):
        a, c = np.float32(gradients[i] + extra[0]), np.float32(rest[0] - gradients[i])
        b, d = np.float32(hessians[i] + extra[1]) + penalty, np.float32(rest[1] - hessians[i]) + penalty
        fails = (min(b, d) < least) | (a * a * d + c * c * b < rough_bar * b * d)
        n_passing = np.int32(n_passing + (not fails))
    return bool(n_passing)


@inlined
def beats(score: float, priority: int, candidate: Any) -> bool:
    return score > candidate.score or (score == candidate.score and priority < candidate.priority)


@inlined
def can_split(node: Any, criterion: Criterion, params: GrowParams) -> bool:
    is_large = (node.cover >= 2.0 * criterion.min_hessian) & (node.n_rows >= params.min_rows)
    return is_large & (node.depth < params.max_depth) & (node.is_cut == 0)


@inlined
def accepted_gain(score: float, node: Any, params: GrowParams) -> float:
    """What a split of this score gains over the node as a leaf, or 0 if that is not enough."""
    gain = score - max(node.score, 0.0)
    return (
        gain if gain > params.noise_gain + _RELATIVE_NOISE * abs(node.score) and gain >= params.gamma else 0.0
    )


@inlined
def weight_of(sums: tuple[int, int], lower: float, upper: float, criterion: Criterion) -> float:
    hessian = sums[1] * criterion.hessian_unit
    weight = shrunk_neg_gradient(sums[0], criterion) / (hessian + criterion.reg_lambda)
    # Adding zero leaves one kind of zero, whichever `min` and `max` chose.
    return min(max(weight if hessian >= criterion.min_hessian else 0.0, lower), upper) + 0.0


@inlined
def set_value(node: Any, lower: float, upper: float, criterion: Criterion, params: GrowParams) -> None:
    """Derive the rest of a node from its sums and its bounds."""
    node.lower, node.upper, node.cover = lower, upper, node.sums[1] * criterion.hessian_unit
    node.value = weight_of((node.sums[0], node.sums[1]), lower, upper, criterion) * params.learning_rate
    reg_hessian = node.cover + criterion.reg_lambda
    score = _leaf(node.sums[0], reg_hessian, criterion, Limits(lower, upper, 0.0, 0.0))[1] / reg_hessian
    node.score = score if node.cover >= criterion.min_hessian else 0.0
