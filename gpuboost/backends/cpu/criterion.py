"""Second-order gain with L1 and L2 penalties. The twin of kernels/criterion.cuh."""

from typing import Any, NamedTuple

from gpuboost.backends.cpu.compiler import inlined
from gpuboost.backends.layout import Rules

_RELATIVE_NOISE = 2.0**-40


class Criterion(NamedTuple):
    """The rules as they apply to one tree, whose sums come in its own fixed-point units."""

    gradient_unit: float
    hessian_unit: float
    min_hessian: float
    reg_lambda: float
    reg_alpha: float
    max_step: float


@inlined
def criterion_of(tree: Any, rules: Rules) -> Criterion:
    min_hessian = max(rules.min_child_weight, tree.unit[1])
    return Criterion(
        tree.unit[0], tree.unit[1], min_hessian, rules.reg_lambda, rules.reg_alpha, rules.max_step
    )


@inlined
def _score_fraction(gradient: int, hessian: float, criterion: Criterion) -> tuple[float, float]:
    """Twice the loss that a leaf saves, as a numerator and a denominator."""
    pull = max(abs(gradient * criterion.gradient_unit) - criterion.reg_alpha, 0.0)
    stiffness = hessian + criterion.reg_lambda
    clipped = min(pull, criterion.max_step * stiffness)
    return clipped * (2.0 * pull - clipped), stiffness


@inlined
def split_score(left: tuple[int, int], total: tuple[int, int], criterion: Criterion) -> float:
    """The scores of both children together, with one division. 0 if either child is too light."""
    left_hessian = left[1] * criterion.hessian_unit
    right_hessian = (total[1] - left[1]) * criterion.hessian_unit
    a, b = _score_fraction(left[0], left_hessian, criterion)
    c, d = _score_fraction(total[0] - left[0], right_hessian, criterion)
    score = (a * d + c * b) / (b * d)
    return score if min(left_hessian, right_hessian) >= criterion.min_hessian else 0.0


@inlined
def beats(score: float, priority: int, candidate: Any) -> bool:
    return score > candidate.score or (score == candidate.score and priority < candidate.priority)


@inlined
def can_split(node: Any, criterion: Criterion, rules: Rules) -> bool:
    return (
        node.cover >= 2.0 * criterion.min_hessian
        and node.n_rows >= rules.min_rows
        and node.depth < rules.max_depth
    )


@inlined
def accepted_gain(score: float, node: Any, criterion: Criterion, rules: Rules) -> float:
    """What a split of this score gains over the node as a leaf, or 0 if that is not enough."""
    numerator, denominator = _score_fraction(node.sums[0], node.cover, criterion)
    own_score = numerator / denominator
    gain = score - own_score
    return gain if gain > rules.noise_gain + _RELATIVE_NOISE * own_score and gain >= rules.gamma else 0.0


@inlined
def set_value(node: Any, criterion: Criterion, rules: Rules) -> None:
    """Derive a node's cover and leaf value from its sums."""
    gradient = node.sums[0] * criterion.gradient_unit
    node.cover = node.sums[1] * criterion.hessian_unit
    node.value = 0.0
    if node.cover >= criterion.min_hessian:
        pull = max(abs(gradient) - criterion.reg_alpha, 0.0)
        step = min(pull / (node.cover + criterion.reg_lambda), criterion.max_step) * rules.learning_rate
        node.value = -step if gradient > 0.0 else step
