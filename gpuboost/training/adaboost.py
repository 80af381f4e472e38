"""AdaBoost's rounds: SAMME for classes and R2 for values. The rows' weights stay on the device."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.supervision import Supervision
from gpuboost.model import Ensemble
from gpuboost.training.cart import CartGrower, Labels, TreeSettings
from gpuboost.training.sums import fixed_sum, to_fixed_point, weighted_mean

_LEAST_WEIGHT = 2.0**-52  # of a total of 1, so that a row which was long right can come back
_CHANCE_MARGIN = 1e-11  # the backend's exp and log are good to 1e-12, so nearer than this is chance itself

# Of a row's error as a share of the largest. None falls as the error grows.
LOSSES: dict[str, Callable[[Backend, Array], Array]] = {
    "linear": lambda backend, shares: shares,
    "square": lambda backend, shares: shares * shares,
    "exponential": lambda backend, shares: 1.0 - backend.exp(-shares),
}


class Task(NamedTuple):
    """What every round works on. All rows have a positive weight."""

    table: Array
    supervision: Supervision
    settings: TreeSettings
    keys: np.ndarray  # one for each round
    learning_rate: float


class Round(NamedTuple):
    tree: Ensemble
    weight: float
    error: float


def samme_rounds(backend: Backend, task: Task, class_weights: np.ndarray | None) -> Iterator[Round]:
    """Rounds until a tree is perfect or no better than chance. Only the trees see each row's class weight."""
    grower, (n_classes,) = CartGrower(backend, task.table, task.settings), task.settings.n_classes
    labels, weights = Labels(backend.upload(task.supervision.labels)), _first_weights(backend, task)
    classes = labels.values[:, 0].astype(np.int16)
    by_class = None if class_weights is None else backend.upload(class_weights / class_weights.max())

    for index, key in enumerate(task.keys[:, None]):
        weights = backend.xp.maximum(weights, _LEAST_WEIGHT)
        tree = grower.grow(labels, (weights if by_class is None else weights * by_class)[None], key)
        chosen = grower.look_up(tree, tree.value.argmax(axis=1).astype(np.int16))
        of_wrong_rows = weights * (chosen != classes)
        error = fixed_sum(of_wrong_rows, backend.xp)
        if error == 0:
            yield Round(tree, 1.0, 0.0)
            return
        if error >= 1 - 1 / n_classes - _CHANCE_MARGIN:
            if index == 0:
                raise ValueError(
                    f"The first tree is no better than random (its weighted error is {error:.3g} on "
                    f"{n_classes} classes), so there is nothing to boost. Try a deeper estimator."
                )
            return
        weight = task.learning_rate * _of_scalar(backend, backend.log, (1 - error) / error * (n_classes - 1))
        yield Round(tree, weight, error)

        # Shrinking the right rows cannot overflow, as growing the wrong ones could. The new total follows
        # from the error, which saves a sum; what rounding leaves in it fades with each round.
        shrink = _of_scalar(backend, backend.exp, -weight)
        total = error + (1 - error) * shrink
        of_wrong_rows *= (1 - shrink) / total
        weights *= shrink / total
        weights += of_wrong_rows


def r2_rounds(backend: Backend, task: Task, loss: str) -> Iterator[Round]:
    """Rounds until a tree is perfect or its mean loss reaches a half. Each tree sees a weighted bootstrap."""
    xp, n_rows, values = backend.xp, len(task.table), task.supervision.labels
    grower = CartGrower(backend, task.table, _limited_by_weight(task.settings, n_rows), targets=values)
    labels = Labels(backend.upload(values), weighted_mean(values[:, 0], task.supervision.weights))
    weights = _first_weights(backend, task)

    for index, key in enumerate(task.keys[:, None]):
        weights = xp.maximum(weights, _LEAST_WEIGHT)
        chances, _ = to_fixed_point(weights, xp)
        counts = backend.count_draws(backend.upload(key), n_rows, n_rows, xp.cumsum(chances, out=chances))
        tree = _pruned_by_draws(grower.grow(labels, counts.astype(np.float64), key), task.settings)
        errors = abs(grower.look_up(tree, tree.value[:, 0]) - labels.values[:, 0])
        largest = float(errors.max())
        if largest == 0:
            yield Round(tree, 1.0, 0.0)
            return
        losses = LOSSES[loss](backend, errors / largest)
        error = fixed_sum(weights * losses, xp)
        if error >= 0.5:
            if index == 0:  # a model needs one tree, and scikit-learn reports it in this way
                yield Round(tree, 0.0, 1.0)
            return
        weight = task.learning_rate * _of_scalar(backend, backend.log, (1 - error) / error)
        yield Round(tree, weight, error)

        # The worst row keeps its weight, so that the total cannot vanish.
        weights *= backend.exp((losses - losses.max()) * weight)
        weights /= fixed_sum(weights, xp)


def _first_weights(backend: Backend, task: Task) -> Array:
    given = task.supervision.weights
    weights = backend.xp.ones(len(task.table)) if given is None else backend.upload(given)
    return weights / fixed_sum(weights, backend.xp)


def _of_scalar(backend: Backend, function: Callable[[Array], Array], value: float) -> float:
    """The backend's exp or log of one number. The host's own would round differently between machines."""
    return float(backend.download(function(backend.upload(np.array([value]))))[0])


def _limited_by_weight(settings: TreeSettings, n_draws: int) -> TreeSettings:
    """Settings under which a row that was drawn twice counts as two. `_pruned_by_draws` completes them."""
    least_share = (settings.min_samples_leaf - 0.5) / n_draws if settings.min_samples_leaf > 1 else 0.0
    return replace(
        settings,
        min_samples_split=2,
        min_samples_leaf=1,
        min_weight_fraction_leaf=max(settings.min_weight_fraction_leaf, least_share),
        max_leaf_nodes=None,
        ccp_alpha=0.0,
    )


def _pruned_by_draws(tree: Ensemble, settings: TreeSettings) -> Ensemble:
    n_draws = np.rint(tree.cover).astype(np.int32)
    return settings.pruned(replace(tree, n_rows=n_draws).collapsed(n_draws < settings.min_samples_split))
