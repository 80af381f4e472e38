"""Gradient boosting's passes over the rows. The twin of kernels/gbdt.cu."""

import numpy as np

from gpuboost.backends.arithmetic import LN2_HIGH, LN2_LOW, SQRT_HALF_BITS, fixed_point_scale
from gpuboost.backends.cpu.arithmetic import exp, log
from gpuboost.backends.cpu.objectives import line_search
from gpuboost.backends.cpu.objectives.gradients import softmax
from gpuboost.backends.cpu.runtime.compiler import at, compiled, inlined, int64, internal, use_widest_vectors
from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel_for
from gpuboost.backends.cpu.sampling import mix
from gpuboost.backends.gbdt import (
    CENTRE_ROWS,
    LEAST_CURVATURE,
    N_TOTALS,
    GbdtArgs,
    GbdtLoss,
    GbdtStages,
    GbdtState,
    Ranked,
    ScoredRows,
)

_LANES, _TASK_CHUNKS = 32, 16
_LEAST_PROBABILITY = 1e-300
_SQUARED, _PINBALL, _HUBER, _EXPONENTIAL, _BINOMIAL, _MULTINOMIAL = map(int, GbdtLoss)


class CpuGbdtStages(GbdtStages):
    def __init__(self, pool: ThreadPool, state: GbdtState, first_round: int) -> None:
        self._pool, self._state, self._round, self._delta = pool, state, first_round, 0.0
        params, rows = state.params, state.rows
        self._scratch = np.empty((pool.size, params.n_outputs + 4, rows.chunk_rows))
        self._row_keys = np.empty(len(rows.bag), np.uint64)
        _fill_keys(params.rows_seed, 0, self._row_keys)
        self._last_draw = np.uint64(0)
        self._ranked = np.empty((2, len(rows.residuals)), np.int64)

    def select(self, ranked: Ranked, level: float) -> None:
        params, rows = self._state.params, self._state.rows
        if ranked == Ranked.DRAWS:
            draws = self._draws()
            draws.partition(params.n_drawn - 1)
            self._last_draw = draws[params.n_drawn - 1]
            return
        is_by_leaf = ranked == Ranked.RESIDUALS
        out = self._state.steps[self._latest_nodes(), 0] if is_by_leaf else np.empty(1)
        leaves, bag = (rows.leaves, rows.bag) if is_by_leaf else (rows.leaves[:0], rows.bag[:0])
        by_row, ends = (rows.residuals, leaves, rows.weights, bag), np.zeros(len(out) + 2, np.int64)
        room = self._ranked, ends, np.empty((self._pool.size, 1 << line_search.MAX_DIGIT_BITS), np.int64)
        self._pool.run(line_search.select, *by_row, params.weight_scale, level, *room, out)
        self._delta = self._delta if is_by_leaf else out.item()

    def begin_round(self) -> None:
        state, rows = self._state, self._state.rows
        state.keys[:] = self._round_keys()[:-1]
        if state.params.loss == GbdtLoss.HUBER:
            np.clip(rows.residuals, 0.0 - self._delta, self._delta, out=rows.gradients[0])
        sample = np.sort(rows.gradients[:, :: max(1, rows.n_rows // CENTRE_ROWS)])
        state.centres[:] = sample[:, sample.shape[1] // 2] + 0.0
        if len(rows.bag):
            is_drawn = self._draws() <= self._last_draw
            np.multiply(is_drawn, rows.weights if len(rows.weights) else 1.0, out=rows.bag)

    def sum_leaves(self, output: int) -> None:
        (params, rows, trees, all_steps, *_), latest = self._state, self._latest_nodes()
        steps, cover, is_huber = all_steps[latest, 0], trees.nodes["cover"][latest], params.loss == _HUBER
        by_row = rows.residuals if is_huber else rows.gradients[output], rows.leaves
        inputs = params.loss, self._delta, *by_row, rows.bag if len(rows.bag) else rows.weights, steps
        # A thread has totals of its own, so a tree of very many nodes gets fewer threads.
        n_parts = min(self._pool.size, 1 + rows.n_rows // (len(steps) + 4096))
        largest, sums = np.zeros((2, n_parts, len(steps) + 16), np.int64)
        self._pool.for_each(line_search.total_leaves, n_parts, *inputs, np.empty(0), largest)
        scales = fixed_point_scale(largest.max(axis=0)[: len(steps)].view(np.float64), rows.n_rows)
        self._pool.for_each(line_search.total_leaves, n_parts, *inputs, scales, sums)
        with np.errstate(all="ignore"):  # the caller raises if a step overflows
            totals = sums.sum(axis=0)[: len(steps)] / scales
            if is_huber:
                steps += totals / cover
            else:
                slopes = trees.values[latest, 0] * cover * params.damping
                steps[:] = np.where(totals > LEAST_CURVATURE, slopes / totals, 0.0)

    def add_steps(self, rows: ScoredRows, output: int) -> None:
        self._update(rows, output, self._state.steps[self._latest_nodes(), 0], np.empty(0))

    def compare(self, rows: ScoredRows, ends_round: bool) -> None:
        state = self._state
        steps = state.steps[self._latest_nodes(), 0] if ends_round else np.empty(0)
        totals = rows.totals[state.trees.n_trees.item() // state.params.n_outputs]
        self._update(rows, state.params.n_outputs - 1, steps, totals)
        self._round += ends_round and rows is state.rows

    def _update(self, rows: ScoredRows, output: int, steps: np.ndarray, totals: np.ndarray) -> None:
        if rows.chunk_rows > self._scratch.shape[2]:
            self._scratch = np.empty((*self._scratch.shape[:2], rows.chunk_rows))
        self._pool.run(_update, self._state.params, rows, output, steps, self._delta, totals, self._scratch)

    def _latest_nodes(self) -> slice:
        n_trees = self._state.trees.n_trees.item()
        return slice(*self._state.trees.starts[n_trees - 1 : n_trees + 1])

    def _round_keys(self) -> np.ndarray:
        keys = np.empty(self._state.params.n_outputs + 1, np.uint64)
        _fill_keys(self._state.params.rounds_seed, self._round, keys)
        _fill_keys(keys[0], 0, keys)
        return keys

    def _draws(self) -> np.ndarray:
        return self._row_keys * (self._round_keys()[-1] | np.uint64(1))


@compiled
def _fill_keys(seed: int, first: int, keys: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = mix(seed, first + i)


@inlined
def _is_finite(value: float) -> bool:
    return abs(value) < np.inf


@internal
def _total(terms: np.ndarray, is_product: bool, lanes: np.ndarray) -> float:
    """The sum of the terms, or of their logarithms, in the order that backends/gbdt.py states."""
    use_widest_vectors()
    for lane in range(_LANES):
        lanes[lane], lanes[_LANES + lane] = is_product, 0.0  # the second half counts a product's doublings
    for first in range(0, len(terms), _LANES):
        if is_product:
            for lane in range(min(_LANES, len(terms) - first)):
                bits = np.float64(lanes[lane] * terms[at(first + lane)]).view(np.int64)
                more = (bits - SQRT_HALF_BITS) >> 52
                lanes[lane] = int64(bits - (more << 52)).view(np.float64)
                lanes[_LANES + lane] += np.int32(more)
        else:
            for lane in range(min(_LANES, len(terms) - first)):
                lanes[lane] += terms[at(first + lane)]
    if is_product:
        for lane in range(_LANES):
            lanes[lane] = log(lanes[lane]) + lanes[_LANES + lane] * (LN2_HIGH + LN2_LOW)
    for halving in range(1, 6):
        for lane in range(_LANES >> halving):
            lanes[lane] += lanes[at(lane + (_LANES >> halving))]
    return lanes[0]


@internal
def _compare_chunk(
    params: GbdtArgs, rows: ScoredRows, begin: int, n: int, delta: float, scratch: np.ndarray
) -> None:
    """Fill the gradients and residuals, and leave in `scratch[-1]` each loss, or what it is the log of."""
    use_widest_vectors()
    labels, scores, gradients = rows.labels[begin:], rows.scores[0, begin:], rows.gradients[0, begin:]
    terms, loss = scratch[-1], params.loss
    if loss == _MULTINOMIAL:
        softmax(rows.scores, begin, n, scratch)
        for k in range(params.n_outputs):
            for i in range(n):
                rows.gradients[k, at(begin + i)] = (labels[i] == k) - scratch[k, i]
        for i in range(n):
            terms[i] = max(scratch[at(labels[i]), i], _LEAST_PROBABILITY)
    elif loss >= _EXPONENTIAL:
        for i in range(n):
            odds = exp(scores[i] if labels[i] == 0 else -scores[i])  # against the row's class
            terms[i] = odds + 1.0 if loss == _BINOMIAL else odds
            size = odds / terms[i] if loss == _BINOMIAL else odds
            gradients[i] = -size if labels[i] == 0 else size
    else:
        for i in range(n):
            residual = labels[i] - scores[i]
            slope = params.slope_below if residual < 0 else params.slope_above
            clipped = min(max(residual, -delta), delta) + 0.0
            gradients[i] = gradient = residual if loss == _SQUARED else slope if loss == _PINBALL else clipped
            terms[i] = gradient * (residual - 0.5 * gradient if loss == _HUBER else residual)
        for i in range(n if len(rows.residuals) else 0):
            rows.residuals[at(begin + i)] = labels[i] - scores[i]


@internal
def _update_task(
    task: int,
    worker: int,
    params: GbdtArgs,
    rows: ScoredRows,
    output: int,
    steps: np.ndarray,
    delta: float,
    compares: bool,
    scratch: np.ndarray,
) -> None:
    use_widest_vectors()
    is_log, has_bag, has_weights = params.loss >= _BINOMIAL, len(rows.bag) > 0, len(rows.weights) > 0
    is_product, sign = is_log and not has_weights, -1.0 if params.loss == _MULTINOMIAL else 1.0
    terms, chosen, lanes = scratch[worker, -1], scratch[worker, -2], scratch[worker, 0]
    for chunk in range(task * _TASK_CHUNKS, min((task + 1) * _TASK_CHUNKS, rows.chunk_totals.shape[1])):
        begin = chunk * rows.chunk_rows
        n = min(rows.chunk_rows, rows.n_rows - begin)
        scores, weights, bag = rows.scores[output, begin:], rows.weights[begin:], rows.bag[begin:]
        for i in range(n if len(steps) else 0):
            after = scores[i] + params.learning_rate * steps[at(rows.leaves[at(begin + i)])]
            scores[i] = after if _is_finite(after) else scores[i]
        if not compares:
            continue
        _compare_chunk(params, rows, begin, n, delta, scratch[worker])
        for i in range(n if has_weights else 0):
            terms[i] = (log(terms[i]) if is_log else terms[i]) * weights[i]
        for total in range(N_TOTALS if has_bag else 1):
            is_loss = total % 2 == 0
            nothing = 1.0 if is_product and is_loss else 0.0
            for i in range(n if has_bag else 0):
                term = terms[i] if is_loss else weights[i] if has_weights else 1.0
                chosen[i] = term if (bag[i] != 0) == (total < 2) else nothing
            of_chunk = _total((chosen if has_bag else terms)[:n], is_product and is_loss, lanes)
            rows.chunk_totals[total, chunk] = of_chunk * (sign if is_loss else 1.0)
            # The caller will see this loss and raise. Until then the trees must get numbers.
            for i in range(0 if _is_finite(of_chunk) else n):
                if not _is_finite(terms[i]):
                    rows.gradients[0, begin + i] = 0.0
                    if len(rows.residuals):
                        rows.residuals[begin + i] = 0.0


@compiled
def _update(
    pool: np.ndarray,
    params: GbdtArgs,
    rows: ScoredRows,
    output: int,
    steps: np.ndarray,
    delta: float,
    totals: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add any `steps`, then compare unless `totals` is empty. `scratch` has 4 more rows than outputs."""
    n_tasks, compares = -(-rows.chunk_totals.shape[1] // _TASK_CHUNKS), len(totals) > 0
    parallel_for(pool, n_tasks, _update_task, (params, rows, output, steps, delta, compares, scratch))
    for total in range(min(len(totals), N_TOTALS if len(rows.bag) else 1)):
        totals[total] = _total(rows.chunk_totals[total], False, scratch[0, 0])
