"""Objectives for labels that are quantities."""

import numpy as np

from gpuboost.backends.layout import Loss
from gpuboost.training.dataset import Dataset
from gpuboost.training.objectives.base import Objective
from gpuboost.training.objectives.intercepts import mean_label
from gpuboost.training.objectives.labels import label_columns


class SquaredError(Objective):
    loss, default_metric = Loss.SQUARED_ERROR, "rmse"

    def _count_outputs(self) -> int:
        # This is also the objective beside a custom one, which may be for classes.
        return max(self.n_targets, self.params.num_class)

    def _best_scores(self, dataset: Dataset) -> list[float]:
        return [mean_label(labels, dataset.weights) for labels in label_columns(dataset)]

    def gradient_size(self, dataset: Dataset, base_scores: np.ndarray) -> float:
        labels = label_columns(dataset)
        return float(np.maximum(labels.max(axis=1) - base_scores, base_scores - labels.min(axis=1)).max())
