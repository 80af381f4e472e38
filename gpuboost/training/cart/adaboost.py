"""AdaBoost's rounds: SAMME for classes and R2 for values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.adaboost import AdaBoostArgs, AdaBoostState, RowLoss
from gpuboost.backends.interface import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.model import Ensemble
from gpuboost.training.cart import CartGrower, Labels, TreeSettings
from gpuboost.training.randomness import keys_of
from gpuboost.training.sums import fixed_sum, weighted_mean

_CHANCE_MARGIN = 1e-11  # the backend's exp and log are good to 1e-12, so nearer than this is chance itself

R2_LOSSES = {"linear": RowLoss.LINEAR, "square": RowLoss.SQUARE, "exponential": RowLoss.EXPONENTIAL}


class AdaBoostParams(NamedTuple):
    n_rounds: int
    learning_rate: float
    loss: RowLoss
    class_weights: np.ndarray | None  # of each row; only the trees see them
    seed: int


class Rounds(NamedTuple):
    trees: Ensemble
    weights: np.ndarray
    errors: np.ndarray


def boost(
    backend: Backend, dataset: Dataset, settings: TreeSettings, params: AdaBoostParams
) -> Iterator[Rounds]:
    """Batches of rounds on rows of positive weight, until a tree is perfect or too poor to help."""
    is_samme, centre = params.loss == RowLoss.MISCLASSIFIED, 0.0
    if is_samme:
        grower = CartGrower(backend, dataset.values, settings, weights=dataset.weights)
    else:
        settings = replace(settings, counts_draws=True)
        grower = CartGrower(
            backend, dataset.values, settings, targets=dataset.labels, weights=dataset.weights
        )
        centre = weighted_mean(dataset.labels[:, 0], dataset.weights)
    state = _first_state(backend, dataset, params, grower.capacity)
    stages, labels = backend.adaboost_stages(state), Labels(state.labels, backend.upload(np.array([centre])))

    def run_round() -> None:
        stages.reweigh_rows()
        grower.grow(labels, state.tree_weights, state.keys)
        grower.find_leaves(grower.table, state.leaves)
        stages.weigh_tree(grower.trees)

    batch_rounds = grower.affordable_rounds(1, is_watched=True)
    for batch, trees in enumerate(grower.run_rounds(run_round, params.n_rounds, batch_rounds)):
        errors, weights = backend.download(state.history[: trees.n_trees]).T
        is_stop = (errors == 0) | (errors >= state.params.useless_error)
        if not is_stop.any():
            yield Rounds(trees, weights, errors)
            continue
        n_kept = int(is_stop.argmax())
        if errors[n_kept] == 0:
            weights[n_kept], n_kept = 1.0, n_kept + 1
        elif batch == n_kept == 0:
            if is_samme:
                raise ValueError(
                    f"The first tree is no better than random (its weighted error is {errors[0]:.3g} on "
                    f"{trees.n_outputs} classes), so there is nothing to boost. Try a deeper estimator."
                )
            errors[0], n_kept = 1.0, 1  # a model needs one tree, and scikit-learn reports it in this way
        if n_kept:
            yield Rounds(trees.trees(0, n_kept), weights[:n_kept], errors[:n_kept])
        return


def _first_state(
    backend: Backend, dataset: Dataset, params: AdaBoostParams, most_trees: int
) -> AdaBoostState:
    n_rows, given, by_class = len(dataset), dataset.weights, params.class_weights
    is_samme = params.loss == RowLoss.MISCLASSIFIED
    n_classes = dataset.n_classes[0] if is_samme else 2
    useless_error = 1 - 1 / n_classes - _CHANCE_MARGIN * is_samme
    if given is None:
        weights = backend.repeat(np.array([1 / n_rows if is_samme else 1.0]), n_rows)[0]
    else:  # R2's rounds begin by normalising them
        weights = backend.upload(given / (fixed_sum(given) if is_samme else 1.0))
    are_shared = is_samme and by_class is None
    return AdaBoostState(
        AdaBoostArgs(
            params.loss.value,
            float(params.learning_rate),
            n_classes - 1.0,
            useless_error,
            np.uint64(params.seed),
        ),
        labels=backend.upload(np.array(dataset.labels, order="C")),
        weights=weights,
        class_weights=backend.upload(np.empty(0) if by_class is None else by_class / by_class.max()),
        tree_weights=weights[None] if are_shared else backend.zeros((1, n_rows), float),
        losses=backend.zeros((n_rows,), float),
        leaves=backend.zeros((n_rows,), np.int32),
        keys=backend.upload(keys_of(params.seed, range(1))),
        history=backend.zeros((most_trees, 2), float),
        n_rows=n_rows,
    )
