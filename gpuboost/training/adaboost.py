"""AdaBoost's rounds: SAMME for classes and R2 for values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.adaboost import AdaBoost, AdaBoostRules, RowLoss
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.supervision import Supervision
from gpuboost.model import Ensemble
from gpuboost.training.batched_rounds import affordable_rounds, run_in_batches
from gpuboost.training.cart import CartGrower, Labels, TreeSettings
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import fixed_sum, weighted_mean

_CHANCE_MARGIN = 1e-11  # the backend's exp and log are good to 1e-12, so nearer than this is chance itself

R2_LOSSES = {"linear": RowLoss.LINEAR, "square": RowLoss.SQUARE, "exponential": RowLoss.EXPONENTIAL}


class Task(NamedTuple):
    """What every round works on. All rows have a positive weight."""

    table: Array
    supervision: Supervision
    settings: TreeSettings
    seed: int
    n_rounds: int
    learning_rate: float
    loss: RowLoss = RowLoss.MISCLASSIFIED
    class_weights: np.ndarray | None = None  # of each row; only the trees see them


class Round(NamedTuple):
    tree: Ensemble
    weight: float
    error: float


def boost(backend: Backend, task: Task) -> Iterator[Round]:
    """Rounds until a tree is perfect or too poor to help. Each of R2's sees a weighted bootstrap."""
    is_samme, values, centre = task.loss == RowLoss.MISCLASSIFIED, task.supervision.labels, 0.0
    if is_samme:
        grower = CartGrower(backend, task.table, task.settings)
    else:
        grower = CartGrower(backend, task.table, replace(task.settings, counts_draws=True), targets=values)
        centre = weighted_mean(values[:, 0], task.supervision.weights)
    state = _first_state(backend, task, grower.capacity)
    stages, labels = backend.adaboost_stages(state), Labels(state.labels, backend.upload(np.array([centre])))

    def run_round() -> None:
        stages.reweigh_rows()
        grower.grow(labels, state.tree_weights, state.keys)
        grower.find_leaves(grower.table, state.leaves)
        stages.weigh_tree(grower.trees)

    is_first, batch_rounds = True, affordable_rounds(backend, grower, 1, may_stop=True)
    for trees in run_in_batches(backend, grower, run_round, task.n_rounds, batch_rounds):
        for index, (error, weight) in enumerate(backend.download(state.history)[: trees.n_trees].tolist()):
            tree = trees.trees(index, index + 1)
            if error == 0:
                yield Round(tree, 1.0, 0.0)
                return
            if error >= state.rules.useless_error:
                if is_first and is_samme:
                    raise ValueError(
                        f"The first tree is no better than random (its weighted error is {error:.3g} on "
                        f"{tree.n_outputs} classes), so there is nothing to boost. Try a deeper estimator."
                    )
                if is_first:  # a model needs one tree, and scikit-learn reports it in this way
                    yield Round(tree, 0.0, 1.0)
                return
            yield Round(tree, weight, error)
            is_first = False


def _first_state(backend: Backend, task: Task, most_trees: int) -> AdaBoost:
    n_rows, given, by_class = len(task.table), task.supervision.weights, task.class_weights
    is_samme = task.loss == RowLoss.MISCLASSIFIED
    n_classes = task.settings.n_classes[0] if is_samme else 2
    useless_error = 1 - 1 / n_classes - _CHANCE_MARGIN * is_samme
    if given is None:
        weights = backend.repeat(np.array([1 / n_rows if is_samme else 1.0]), n_rows)[0]
    else:  # R2's rounds begin by normalising them
        weights = backend.upload(given / (fixed_sum(given) if is_samme else 1.0))
    are_shared = is_samme and by_class is None
    return AdaBoost(
        AdaBoostRules(
            task.loss.value, float(task.learning_rate), n_classes - 1.0, useless_error, np.uint64(task.seed)
        ),
        labels=backend.upload(np.array(task.supervision.labels, order="C")),
        weights=weights,
        class_weights=backend.zeros((0,), float)
        if by_class is None
        else backend.upload(by_class / by_class.max()),
        tree_weights=weights[None] if are_shared else backend.zeros((1, n_rows), float),
        losses=backend.zeros((n_rows,), float),
        leaves=backend.zeros((n_rows,), np.int32),
        keys=backend.upload(keys_of(task.seed, range(1))),
        history=backend.zeros((most_trees, 2), float),
        n_rows=n_rows,
    )
