"""What all objectives share. The derivatives themselves are in each backend, selected by `loss`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.objectives import Link
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.labels import FINITE, Domain, label_columns
from gpuboost.training.objectives.params import ObjectiveParams
from gpuboost.training.params import check_number

# fill(scores, stats, round_index) writes a round's weighted gradient pairs, without waiting for the device.
Gradients: TypeAlias = Callable[[Array, Array, int], None]


class WeightedLabels(NamedTuple):
    labels: Array  # (n_rows,)
    weights: Array


class Objective(ABC):
    """What boosting minimises. Raw scores are (n_outputs, n_rows) float64 arrays of a backend."""

    loss: Loss
    link = Link.IDENTITY  # from raw scores to the scale of the labels
    gradient_bits = 126  # a smaller unweighted gradient than 2 ** -gradient_bits is as good as zero
    takes_several_targets = True
    takes_scale_pos_weight = False
    base_score_range = "(-inf, inf)"

    def __init__(self, params: ObjectiveParams, n_targets: int) -> None:
        self.name, self.params, self.n_targets = params.objective, params, n_targets
        if n_targets > 1 and not self.takes_several_targets:
            raise ValueError(f"objective {self.name!r} takes one label per row, but y has {n_targets}.")
        if params.scale_pos_weight != 1 and not self.takes_scale_pos_weight:
            raise ValueError(
                f"scale_pos_weight={params.scale_pos_weight} has no meaning under {self.name}, only under "
                "the logistic objectives. Give the rows weights instead."
            )
        self.n_outputs = self._count_outputs()

    def _count_outputs(self) -> int:
        if self.params.num_class > 1:
            raise ValueError(
                f"num_class={self.params.num_class} does not suit objective {self.name!r}. Leave it out, "
                "or use 'multi:softprob'."
            )
        return self.n_targets

    @property
    @abstractmethod
    def default_metric(self) -> str: ...

    @property
    def bytes_per_row(self) -> int:
        """About what `gradients` needs on the device."""
        return 8 * (self.n_targets + 1)

    @property
    def loss_param(self) -> float:
        """The first of the numbers that tune the loss."""
        return 0.0

    @property
    def probability_link(self) -> Link:
        """For those who will read the result as probabilities."""
        return self.link

    @property
    def domain(self) -> Domain:
        return FINITE

    def check_labels(self, dataset: Dataset, whose: str = "") -> None:
        """`whose` follows "the labels" in an error, as " of eval_set[0]" does."""
        n_targets = dataset.labels[:1].size
        if n_targets != self.n_targets:
            raise ValueError(
                f"The labels{whose} have {n_targets} column(s), but the model has {self.n_targets} target(s)."
            )
        self.domain.check(dataset.labels, f"objective {self.name!r}", whose)

    def training_weights(self, dataset: Dataset) -> np.ndarray | None:
        """The rows' weights in training. The methods below take a dataset that has these."""
        return dataset.weights

    def bin_weights(self, dataset: Dataset) -> np.ndarray | None:
        """The weights that bins follow. With one target, `scale_pos_weight` is part of them."""
        is_scaled = self.params.scale_pos_weight != 1 and dataset.n_targets == 1
        return self._columns(dataset)[0].weights if is_scaled else dataset.weights

    def _columns(self, dataset: Dataset) -> list[WeightedLabels]:
        """What each target is fitted to."""
        return [WeightedLabels(labels, dataset.weights) for labels in label_columns(dataset)]

    def base_scores(self, dataset: Dataset, given: Any) -> np.ndarray:
        """The raw scores to start from: those of the user's `base_score`, or else the best constants."""
        if given is None:
            best = [self._best_score(*column, dataset.comm) for column in self._columns(dataset)]
            return np.full(self.n_outputs, np.hstack(best), np.float64)
        values = list(given) if np.ndim(given) == 1 else [given]
        if len(values) not in (1, self.n_outputs):
            raise ValueError(
                f"base_score has {len(values)} values, but the model has {self.n_outputs} output(s)."
            )
        scores = [self._to_score(check_number("base_score", each, self.base_score_range)) for each in values]
        return np.full(self.n_outputs, scores, np.float64)

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        """The `base_score`, one per output, that stands for these raw scores."""
        return base_scores

    def _to_score(self, base_score: float) -> float:
        return base_score

    @abstractmethod
    def _best_score(
        self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator
    ) -> float | np.ndarray:
        """The raw score to start one target from, or one for each of its outputs."""

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        """About the most that an unweighted gradient of the first round can be."""
        return 1.0

    def gradients(self, backend: Backend, dataset: Dataset) -> Gradients:
        """Put what the gradients need on the device, once."""
        columns = upload_columns(backend, self._columns(dataset))
        loss_params = backend.upload(np.array([self.loss_param, 0.0]))
        width = self.n_outputs // self.n_targets

        def fill(scores: Array, stats: Array, round_index: int) -> None:
            for index, column in enumerate(columns):
                own = slice(index * width, (index + 1) * width)
                backend.compute_gradients(self.loss, Targets(*column, scores[own]), stats[own], loss_params)

        return fill

    def predictions(self, backend: Backend, scores: Array) -> Array:
        """What XGBoost's `Booster.predict` returns: (n_rows,) or (n_rows, k) float64."""
        values = backend.linker(self.link, scores.shape)(scores)
        return values[0] if len(values) == 1 else values.T

    def class_probabilities(self, backend: Backend, scores: Array) -> Array:
        """(n_rows, n_classes); with several targets, the probability of each."""
        values = backend.linker(self.probability_link, scores.shape)(scores)
        return (backend.xp.concatenate([1.0 - values, values]) if len(values) == 1 else values).T


def upload_columns(backend: Backend, columns: Sequence[WeightedLabels]) -> list[WeightedLabels]:
    """The columns on the device. Those that share their weights still do."""
    distinct = {id(column.weights): column.weights for column in columns}
    weights = {key: upload_weights(backend, each) for key, each in distinct.items()}
    return [WeightedLabels(backend.upload(column.labels), weights[id(column.weights)]) for column in columns]


def upload_weights(backend: Backend, weights: np.ndarray | None) -> Array:
    """Weights as the backends take them: empty where all are 1."""
    return backend.upload(np.empty(0) if weights is None else np.ascontiguousarray(weights, np.float64))
