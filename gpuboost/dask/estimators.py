"""The XGB estimators, for Dask collections."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from typing import Any

import dask
import numpy as np
from distributed import Client

from gpuboost.dask.group import WorkerGroup
from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import check_order, classes_in, client_or_default
from gpuboost.dask.prediction import predict
from gpuboost.dask.trainer import DaskTrainer
from gpuboost.estimators.xgb import XGBClassifier, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from gpuboost.estimators.xgb_base import XGBModel
from gpuboost.estimators.xgb_fit import Arguments, are_same


class _OnDask(XGBModel):
    _trainer_type = DaskTrainer
    _local: type[XGBModel]
    _client: Client | None = None

    @property
    def client(self) -> Client:
        """The one that was set, or else the default. It is no part of the model."""
        return client_or_default(self._client)

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def to_local(self) -> Any:
        """The same model as an estimator that needs no Dask."""
        local = self._local.__new__(self._local)
        local.__dict__.update({name: value for name, value in vars(self).items() if name != "_client"})
        return local

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_dask, (type(self), self.to_local())

    def predict(self, X: Any, output_margin: bool = False, **options: Any) -> Any:
        """Lazy for a Dask collection; any other table is predicted here."""
        return self._lazily("predict", X, output_margin=output_margin, **options)

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None, **options: Any) -> Any:
        return self._lazily("apply", X, iteration_range=iteration_range, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """It brings the labels and the predictions to this process, but not X."""
        with self.client.as_current() if dask.is_dask_collection(X) else nullcontext():
            given = {"y": y, "sample_weight": sample_weight}
            for name, values in given.items():
                if hasattr(X, "divisions") and hasattr(values, "index"):
                    index, given[name] = dask.compute(X.index, values, traverse=False)
                    check_order(index, given[name], name)
                elif dask.is_dask_collection(values):  # an array's length may be unknown until then
                    given[name] = values.compute()
            return super().score(X, **given)

    def _lazily(self, method: str, X: Any, **options: Any) -> Any:
        self._check_fitted()
        if dask.is_dask_collection(X):
            return predict(self.client, self, X, method=method, **options)
        return getattr(self.to_local(), method)(X, **options)

    def _matrices(
        self, given: Arguments, eval_sets: Sequence[Arguments], settings: dict[str, Any], earlier: Any
    ) -> tuple[Any, list[Any], np.ndarray | None]:
        if self.validation_fraction is not None:
            raise ValueError("validation_fraction does not run distributed. Pass an eval_set.")

        def matrix_of(X: Any, y: Any, weight: Any, margin: Any) -> DaskDMatrix:
            return DaskDMatrix(
                self.client, X, y, weight=weight, base_margin=margin, feature_types=self.feature_types
            )

        if (y := given[1]) is None:
            raise ValueError("Fitting requires y to be passed, but the target y is None.")
        dtrain, classes = matrix_of(*given), None
        dtrain.drops_weightless_categories = True
        watched = [dtrain if are_same(each, given) else matrix_of(*each) for each in eval_sets]
        if isinstance(self, XGBClassifier):
            is_multilabel = y.ndim == 2 and y.shape[1] > 1
            labels = np.eye(2, dtype=int) if is_multilabel else _find_classes(dtrain)
            classes = self._read_labels(labels, len(labels), "y", earlier)[1][0]
            for matrix in [dtrain, *watched]:
                matrix.classes = None if is_multilabel else classes
        return dtrain, watched, classes


def _find_classes(matrix: DaskDMatrix) -> np.ndarray:
    """Labels that show all classes. Each comes twice, since lone values would look like a quantity."""
    with closing(WorkerGroup(matrix.client)) as group:
        found = group.map(classes_in, group.reserve(matrix.batches))
    return np.concatenate([each for each in found if each is not None] or [[]]).repeat(2)


def _on_dask(kind: type[_OnDask], local: XGBModel) -> _OnDask:
    estimator = kind.__new__(kind)
    estimator.__dict__.update(vars(local))
    return estimator


class DaskXGBClassifier(_OnDask, XGBClassifier):
    """An XGBClassifier that trains on Dask collections, to the model that one process would get."""

    _local = XGBClassifier

    def predict_proba(self, X: Any, **options: Any) -> Any:
        return self._lazily("predict_proba", X, **options)


class DaskXGBRegressor(_OnDask, XGBRegressor):
    """An XGBRegressor that trains on Dask collections, to the model that one process would get."""

    _local = XGBRegressor


class DaskXGBRFClassifier(DaskXGBClassifier, XGBRFClassifier):
    """An XGBRFClassifier that trains on Dask collections."""

    _local = XGBRFClassifier


class DaskXGBRFRegressor(DaskXGBRegressor, XGBRFRegressor):
    """An XGBRFRegressor that trains on Dask collections."""

    _local = XGBRFRegressor
