"""Objectives for labels that are quantities of either sign."""

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.arithmetic import host_exp, host_log
from gpuboost.backends.communicator import Communicator
from gpuboost.backends.layout import Array, Loss, Targets
from gpuboost.backends.objectives import Link, Measure
from gpuboost.data.dataset import Dataset
from gpuboost.training.objectives.base import Gradients, Objective, WeightedLabels, upload_columns
from gpuboost.training.objectives.intercepts import label_quantiles, mean_label
from gpuboost.training.objectives.labels import ABOVE_MINUS_ONE
from gpuboost.training.sums import total_weight
from gpuboost.training.totals import summer


class _OfResiduals(Objective):
    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        lowest, highest = np.array([(y.min(), y.max()) for y, _ in self._columns(dataset)]).T
        return float(np.maximum(highest - base_scores, base_scores - lowest).max())


class SquaredError(_OfResiduals):
    loss, default_metric = Loss.SQUARED_ERROR, "rmse"

    def _count_outputs(self) -> int:
        # This is also the objective beside a custom one, which may be for classes.
        return max(self.params.num_class, 1) if self.n_targets == 1 else super()._count_outputs()

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return mean_label(labels, weights, comm)

    def gradients(self, backend: Backend, dataset: Dataset) -> Gradients:
        super()._count_outputs()  # without a custom objective, it refuses num_class as the others do
        return super().gradients(backend, dataset)


class SquaredLogError(_OfResiduals):
    loss, default_metric, domain = Loss.SQUARED_LOG, "rmsle", ABOVE_MINUS_ONE
    base_score_range = "(-1, inf)"

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return host_exp(np.array([mean_label(host_log(1 + labels), weights, comm)]))[0] - 1

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        return min(1.0, super().gradient_size(dataset, base_scores))


class SquaredErrorOfLogs(_OfResiduals):
    """Its raw scores are log(1 + prediction)."""

    loss, default_metric, domain = Loss.SQUARED_ERROR, "rmsle", ABOVE_MINUS_ONE
    link, base_score_range = Link.EXP_MINUS_ONE, "(-1, inf)"

    def _columns(self, dataset: Dataset) -> list[WeightedLabels]:
        return [
            WeightedLabels(host_log(1 + labels), weights) for labels, weights in super()._columns(dataset)
        ]

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        return mean_label(labels, weights, comm)

    def _to_score(self, base_score: float) -> float:
        return host_log(np.array([1 + base_score]))[0]

    def given_base_score(self, base_scores: np.ndarray) -> np.ndarray:
        return np.expm1(base_scores)


class PseudoHuber(_OfResiduals):
    loss, default_metric = Loss.PSEUDO_HUBER, "mphe"

    @property
    def loss_param(self) -> float:
        return self.params.huber_slope

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> float:
        """As in XGBoost, one step from 0."""
        hessians = self.loss_param / np.sqrt(self.loss_param * self.loss_param + labels * labels)
        return mean_label(labels, hessians if weights is None else hessians * weights, comm)

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        return min(self.loss_param, super().gradient_size(dataset, base_scores))


class _Smoothed(_OfResiduals):
    """A loss whose corner is rounded. The rounding shrinks each round with the spread of the residuals."""

    levels: tuple[float, ...]  # the quantiles of each target

    def _best_score(self, labels: np.ndarray, weights: np.ndarray | None, comm: Communicator) -> np.ndarray:
        return label_quantiles(labels, weights, self.levels, comm)

    def gradients(self, backend: Backend, dataset: Dataset) -> Gradients:
        columns = upload_columns(backend, self._columns(dataset))
        all_loss_params = [backend.upload(np.array([0.0, level])) for level in self.levels]
        outputs = [(column, loss_params) for column in columns for loss_params in all_loss_params]
        all_weight = total_weight(dataset.weights, len(dataset.labels), dataset.comm)
        add_roots = summer(backend, Measure.ROOT_ABSOLUTE, 0.0, len(dataset.labels), dataset.comm)

        def fill(scores: Array, stats: Array, round_index: int) -> None:
            for k, (column, loss_params) in enumerate(outputs):
                add_roots(Targets(*column, scores[k]), loss_params)
                backend.square_mean(loss_params, all_weight)
                own = slice(k, k + 1)
                backend.compute_gradients(self.loss, Targets(*column, scores[own]), stats[own], loss_params)

        return fill


class AbsoluteError(_Smoothed):
    loss, default_metric, levels = Loss.PSEUDO_HUBER, "mae", (0.5,)


class Quantiles(_Smoothed):
    """Each row's quantiles are sorted, so that they never cross."""

    loss, link, default_metric, takes_several_targets = Loss.QUANTILE, Link.SORTED, "quantile", False

    def _count_outputs(self) -> int:
        self.levels = self.params.quantiles(f"objective {self.name!r}")
        return super()._count_outputs() * len(self.levels)
