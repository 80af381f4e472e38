"""What all estimators share: the columns seen in fit, and where work runs."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from gpuboost.backends import Backend, open_backend
from gpuboost.backends.arrays import device_of, to_host
from gpuboost.backends.layout import Array
from gpuboost.backends.shap import shap_values
from gpuboost.data.reading import without_blank_lines
from gpuboost.data.table import Schema, Table, read_values
from gpuboost.estimators.persistence import Recorded
from gpuboost.inspection.contributions import by_feature, shap_backend
from gpuboost.inspection.features import FeatureView
from gpuboost.inspection.methods import Inspectable
from gpuboost.inspection.view import ModelView
from gpuboost.model import Ensemble
from gpuboost.prediction import Predictor, prediction_backend, preorder_leaves
from gpuboost.training.params import check_number


class Estimator(Inspectable, Recorded, BaseEstimator):
    device: str | None
    n_jobs: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_schema")

    @property
    def feature_names_in_(self) -> np.ndarray:
        self._check_fitted()
        names = self._schema.feature_names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after fitting on a frame with named columns.")
        return np.array(names, object)

    @property
    def categories_(self) -> dict[int, np.ndarray]:
        """By the index of a categorical column, the values that its codes in the trees stand for."""
        self._check_fitted()
        return {index: values.copy() for index, values in self._schema.categories.items()}

    @property
    def origins_(self) -> dict[int, float]:
        """By the index of a column of very long integers or times, what to add to its thresholds."""
        self._check_fitted()
        return dict(self._schema.origins)

    def shap_values(self, X: Any) -> Array:
        """Each feature's share of each row's output: (n_rows, n_features), then any axis of outputs.

        With `shap_expected_value()`, a row's shares add up to its raw scores under boosting, and to its
        probabilities or prediction under a tree or a forest.
        """
        return by_feature(self._contributions(self._read_like_fitted(X), has_pairs=False))

    def shap_interaction_values(self, X: Any) -> Array:
        """`shap_values`, each split among the features it acts with: (n_rows, n_features, n_features)."""
        return by_feature(self._contributions(self._read_like_fitted(X), has_pairs=True))

    def shap_expected_value(self) -> float | np.ndarray:
        """The output that SHAP values start from: its mean over the training rows, weighted by cover."""
        self._check_fitted()
        values = self._contributions(np.zeros((1, self.n_features_in_)), has_pairs=False)[0, :, -1]
        return values if len(values) > 1 else float(values[0])

    def _view(self) -> ModelView:
        """That of the CART families."""
        self._check_fitted()
        trees, classes = vars(self)["ensemble_"], vars(self).get("_classes", [])
        criterion = vars(self).get("criterion", "impurity") if classes else "squared_error"
        return ModelView(trees, FeatureView(self._schema), 1, criterion, classes, trees.value)

    def _summed_trees(self) -> tuple[Ensemble, float]:
        """The trees whose sum, divided by the number, is the model's output."""
        return vars(self)["ensemble_"], 1.0

    def _contributions(self, table: Array, has_pairs: bool) -> Array:
        trees, divisor = self._summed_trees()
        with shap_backend(self.device, self._checked_n_jobs(), table, trees) as backend:
            values = shap_values(backend, table, trees, range(trees.n_rounds), has_pairs)
        with device_of(values):
            values /= divisor
        return values

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of `__init__`, which passes its `locals()`, as scikit-learn expects."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _checked_n_jobs(self) -> int | None:
        return None if self.n_jobs is None else check_number("n_jobs", self.n_jobs, "(-inf, inf)", Integral)

    def _schema_of(self, table: Table) -> Schema:
        return table.schema(type(self).__name__)

    def _training_backend(self, table: Array, n_trees: int = 1) -> Backend:
        """That of the CART families, of which `n_trees` may grow at once."""
        return open_backend(self.device, self._checked_n_jobs(), table.size * n_trees, table, is_cart=True)

    def _mark_fitted(self, schema: Schema, device: str) -> None:
        """Assign nothing to the estimator before training has ended, so that a failure leaves it whole."""
        self._schema, self.n_features_in_, self.device_ = schema, schema.n_features, device

    def _read_like_fitted(self, X: Any) -> Array:
        self._check_fitted()
        return read_values(X, "X", self._schema)

    def _prediction_backend(self, table: Array, n_trees: int) -> Backend:
        return prediction_backend(self.device, self._checked_n_jobs(), table, n_trees)

    def _predictor(self) -> Predictor:
        """That of the CART families."""
        return Predictor(self.ensemble_, self.device, self._checked_n_jobs())

    def _leaves(self, X: Any) -> Array:
        table = self._read_like_fitted(X)
        return preorder_leaves(self._predictor(), table)


class HasMembers(ABC):
    """An ensemble that builds `estimators_` on first use, into `_members`, and acts as their list."""

    @property
    @abstractmethod
    def estimators_(self) -> Any: ...

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> Any:
        return self.estimators_[index]


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted rightly."""
        X, y, sample_weight = without_blank_lines(X, y, sample_weight)
        labels, predictions = (np.asarray(to_host(each)) for each in (y, self.predict(X)))
        if predictions.dtype == object:  # scikit-learn takes numbers only in an array of their own type
            labels, predictions = np.array(labels.tolist()), np.array(predictions.tolist())
        return float(accuracy_score(labels, predictions, sample_weight=to_host(sample_weight)))


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        X, y, sample_weight = without_blank_lines(X, y, sample_weight)
        return float(r2_score(to_host(y), to_host(self.predict(X)), sample_weight=to_host(sample_weight)))


def labels_of(codes: Array, classes: np.ndarray, backend: Backend) -> Array:
    """`classes[codes]`, on the backend's device if it can hold them."""
    return backend.upload(classes)[codes] if classes.dtype.kind in "biuf" else classes[to_host(codes)]
