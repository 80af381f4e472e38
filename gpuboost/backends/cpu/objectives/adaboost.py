"""AdaBoost's passes over the rows. The twin of kernels/adaboost.cu."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.adaboost import LEAST_WEIGHT, AdaBoostArgs, AdaBoostStages, AdaBoostState, RowLoss
from gpuboost.backends.arithmetic import fixed_point_scale
from gpuboost.backends.cart_trees import CartTrees
from gpuboost.backends.cpu.arithmetic import exp, log
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel
from gpuboost.backends.cpu.sampling import mix

_TASK_ROWS = 8192
_SHRINK_RIGHT, _FIND_WRONG, _MEASURE, _TO_LOSSES, _SUM_LOSSES, _SHRINK, _SUM_WEIGHTS, _NORMALISE = range(8)
_LINEAR, _SQUARE = RowLoss.LINEAR.value, RowLoss.SQUARE.value


class CpuAdaBoostStages(AdaBoostStages):
    def __init__(
        self, pool: ThreadPool, state: AdaBoostState, count_draws: Callable[..., np.ndarray]
    ) -> None:
        self._pool, self._state, self._count_draws = pool, state, count_draws
        self._is_samme = state.params.loss == RowLoss.MISCLASSIFIED
        self._results = np.empty(-(-state.n_rows // _TASK_ROWS), np.int64)
        self._chances = np.empty(0 if self._is_samme else state.n_rows, np.int64)
        self._by_node, self._n_rounds = np.empty(0), 0
        self._tree_weight, self._factors = 0.0, (1.0, 0.0)

    def reweigh_rows(self) -> None:
        state, n_rows = self._state, self._state.n_rows
        if self._is_samme:
            self._run(_SHRINK_RIGHT, *self._factors)
            if len(state.class_weights):
                np.multiply(state.weights, state.class_weights, out=state.tree_weights[0])
            return
        heaviest = self._largest(_SHRINK, self._tree_weight)
        total = self._sum(_SUM_WEIGHTS, heaviest)
        self._run(_NORMALISE, total, fixed_point_scale(heaviest / total, n_rows))
        ends = np.cumsum(self._chances, out=self._chances)
        state.tree_weights[...] = self._count_draws(state.keys, n_rows, n_rows, ends)

    def weigh_tree(self, trees: CartTrees) -> None:
        state, tree = self._state, trees.n_trees.item() - 1
        values = trees.values[slice(*trees.starts[tree : tree + 2])]
        if self._is_samme:
            self._by_node = values.argmax(axis=1).astype(np.float64)
            largest = self._largest(_FIND_WRONG)
        else:
            self._by_node = values[:, 0]
            largest = self._largest(_TO_LOSSES, self._largest(_MEASURE) or 1.0)
        error = self._sum(_SUM_LOSSES, largest)
        self._n_rounds += 1
        self._tree_weight, self._factors, state.keys[0] = _conclude(state.params, error, self._n_rounds)
        state.history[tree] = error, self._tree_weight

    def _largest(self, step: int, number: float = 0.0) -> float:
        return float(self._run(step, number).view(np.float64).max())

    def _sum(self, step: int, largest: float) -> float:
        scale = fixed_point_scale(largest, self._state.n_rows)
        return float(self._run(step, scale).sum() / scale)

    def _run(self, step: int, first: float, second: float = 0.0) -> np.ndarray:
        state = self._state
        by_row = state.labels.reshape(-1), state.leaves, state.weights, state.losses, self._chances
        numbers = step, state.params.loss, first, second
        self._pool.for_each(
            _pass_over_rows, len(self._results), *numbers, self._by_node, *by_row, self._results
        )
        return self._results


@compiled
def _conclude(params: AdaBoostArgs, error: float, next_round: int) -> tuple[float, tuple[float, float], int]:
    """The tree's weight, SAMME's factors for all rows and for the wrong ones besides, and the next key."""
    helps = 0.0 < error < params.useless_error
    weight = params.learning_rate * log((1.0 - error) / error * params.n_rivals) if helps else 0.0
    # Shrinking the right rows cannot overflow, as growing the wrong ones could. The new total follows from
    # the error, which saves a sum; what rounding leaves in it fades with each round.
    shrink = exp(-weight)
    total = error + (1.0 - error) * shrink
    return weight, (shrink / total, (1.0 - shrink) / total), mix(params.seed, next_round)


@inlined
def _larger(bits: int, value: float) -> int:
    """Unlike that of floats, the maximum of their bits is vectorised."""
    return max(bits, int64(np.float64(value).view(np.int64)))


@inlined
def _loss_of(share: float, loss: int) -> float:
    return share if loss == _LINEAR else share * share if loss == _SQUARE else 1.0 - exp(-share)


@parallel
def _pass_over_rows(
    task: int,
    worker: int,
    step: int,
    loss: int,
    first: float,
    second: float,
    by_node: np.ndarray,
    labels: np.ndarray,
    leaves: np.ndarray,
    weights: np.ndarray,
    losses: np.ndarray,
    chances: np.ndarray,
    results: np.ndarray,
) -> None:
    """Each task leaves in `results` its sum, or the bits of its largest value."""
    use_widest_vectors()
    begin, end, result = at(task * _TASK_ROWS), at(min((task + 1) * _TASK_ROWS, len(labels))), 0
    if step == _SHRINK_RIGHT:
        for i in range(begin, end):
            weights[i] = max(weights[i] * first + weights[i] * losses[i] * second, LEAST_WEIGHT)
    elif step == _FIND_WRONG:
        for i in range(begin, end):
            losses[i] = by_node[at(leaves[i])] != labels[i]
            result = _larger(result, weights[i] * losses[i])
    elif step == _MEASURE:
        for i in range(begin, end):
            losses[i] = abs(by_node[at(leaves[i])] - labels[i])
            result = _larger(result, losses[i])
    elif step == _TO_LOSSES:
        for i in range(begin, end):
            losses[i] = _loss_of(losses[i] / first, loss)
            result = _larger(result, weights[i] * losses[i])
    elif step == _SHRINK:
        worst = _loss_of(1.0, loss)  # such a row keeps its weight, so that the total cannot vanish
        for i in range(begin, end):
            weights[i] *= exp((losses[i] - worst) * first)
            result = _larger(result, weights[i])
    elif step == _NORMALISE:
        for i in range(begin, end):
            weights[i] = max(weights[i] / first, LEAST_WEIGHT)
            chances[i] = np.rint(weights[i] * second)
    else:
        for i in range(begin, end):
            result += int64(np.rint(weights[i] * (losses[i] if step == _SUM_LOSSES else 1.0) * first))
    results[task] = result
