"""What decision trees and random forests share: a prediction is the mean of the trees' leaf values."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, is_classifier
from sklearn.utils import Tags

from gpuboost.backends import Backend
from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.data.reading import read_tree_dataset
from gpuboost.data.table import Schema
from gpuboost.estimators.base import Classifier, Estimator, Regressor, labels_of
from gpuboost.model import Ensemble
from gpuboost.model.structure import as_shares, impurity_decreases
from gpuboost.prediction import Finish


class AveragedTrees(MultiOutputMixin, Estimator):
    ensemble_: Ensemble

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the fall in impurity, averaged over the trees."""
        self._check_fitted()
        return as_shares(as_shares(impurity_decreases(self.ensemble_)).sum(axis=0))

    def _read_dataset(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Dataset:
        # An order by label would tell each tree of the rows that it did not draw.
        keeps_order = vars(self)["monotonic_cst"] is not None or bool(vars(self).get("oob_score"))
        return read_tree_dataset(X, y, sample_weight, is_classifier(self), keeps_order=keeps_order, **options)

    def _adopt(self, trees: Ensemble, schema: Schema, device: str, classes: list[np.ndarray]) -> None:
        """Become the fitted model of `trees`. `classes` are those of each target; none for regression."""
        self._mark_fitted(schema._replace(owner=type(self).__name__), device)
        self.ensemble_, self._classes = trees, classes
        self.n_outputs_ = len(classes) or trees.n_outputs
        if classes:
            self.classes_ = classes if len(classes) > 1 else classes[0]
            self.n_classes_ = [len(each) for each in classes] if len(classes) > 1 else len(classes[0])

    def _summed_trees(self) -> tuple[Ensemble, float]:
        return self.ensemble_, float(self.ensemble_.n_trees)

    def _from_means(self, X: Any, finish: Finish) -> Array:
        """`finish` applied to the means, (n_rows, n_values), and returned where X is."""
        table, n_trees = self._read_like_fitted(X), self.ensemble_.n_trees
        return self._predictor().predict(
            table, lambda backend, sums: finish(backend, sums.T / float(n_trees)), range(n_trees)
        )


class AveragingClassifier(Classifier, AveragedTrees):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(self, X: Any) -> Array | list[Array]:
        """Probabilities in the order of `classes_`; with several targets, a list of those."""
        parts = self._by_target(self._from_means(X, lambda backend, means: means))
        return parts if len(parts) > 1 else parts[0]

    def predict_log_proba(self, X: Any) -> Array | list[Array]:
        with np.errstate(divide="ignore"):
            parts = self._by_target(self._from_means(X, lambda backend, means: backend.xp.log(means)))
        return parts if len(parts) > 1 else parts[0]

    def predict(self, X: Any) -> Array:
        """The likeliest label of each row, or (n_rows, n_targets) of them."""
        return self._from_means(X, self._predictions_of)

    def _by_target(self, means: Array) -> list[Array]:
        ends = np.cumsum([len(classes) for classes in self._classes]).tolist()
        return [means[:, end - len(classes) : end] for end, classes in zip(ends, self._classes, strict=True)]

    def _predictions_of(self, backend: Backend, means: Array) -> Array:
        pairs = zip(self._by_target(means), self._classes, strict=True)
        labels = [labels_of(shares.argmax(axis=1), classes, backend) for shares, classes in pairs]
        return labels[0] if len(labels) == 1 else np.stack([to_host(column) for column in labels], axis=1)


class AveragingRegressor(Regressor, AveragedTrees):
    def predict(self, X: Any) -> Array:
        """The value of each row, or (n_rows, n_targets) of them."""
        return self._from_means(X, self._predictions_of)

    def _predictions_of(self, backend: Backend, means: Array) -> Array:
        return means[:, 0] if self.n_outputs_ == 1 else means
