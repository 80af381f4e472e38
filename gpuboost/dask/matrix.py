"""A table whose partitions lie on the workers of a cluster."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from distributed import Client

from gpuboost.dask.partitions import client_or_default, delayed_batches
from gpuboost.dask.trainer import DaskTrainer
from gpuboost.training.params import check_number, type_name


class DaskDMatrix:
    """Dask collections, which are computed now and stay on the workers. The arguments are those of DMatrix.

    `label`, `weight` and `base_margin` must be partitioned like `data`. `client` may be None for the default.
    """

    _trainer_type = DaskTrainer
    classes: np.ndarray | None = None  # which the labels are among, if they are to be coded
    drops_weightless_categories = False  # as the estimators do
    max_bin: int | None = None
    reference: "DaskDMatrix | None" = None

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        group: Any = None,
        qid: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
    ) -> None:
        if group is not None or qid is not None:
            raise ValueError("group and qid are for ranking, which does not run distributed.")
        self.client, self.data = client_or_default(client), data
        self.missing, self.feature_types = missing, feature_types
        self.of_columns = {"feature_names": feature_names, "feature_weights": feature_weights}
        self._has_weights = weight is not None
        given = {"data": data, "label": label, "weight": weight, "base_margin": base_margin}
        delayed = delayed_batches(given)
        futures = iter(self.client.compute([part for batch in delayed for part in batch.values()]))
        self.batches = [{name: next(futures) for name in batch} for batch in delayed]

    def num_col(self) -> int:
        return self.data.shape[1]

    @staticmethod
    def _checked(matrix: Any, name: str) -> "DaskDMatrix":
        if not isinstance(matrix, DaskDMatrix):
            raise TypeError(f"{name} must be a gpuboost.dask.DaskDMatrix, got {type_name(matrix)}.")
        return matrix


class DaskQuantileDMatrix(DaskDMatrix):
    """A DaskDMatrix with a default for `max_bin`. An eval set always takes the bins of the training set.

    That is all that `ref` can ask for. As in XGBoost, `max_quantile_batches` has no effect.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: Any = None,
        max_quantile_batches: int | None = None,
        **info: Any,
    ) -> None:
        super().__init__(client, data, label, **info)
        self.reference = None if ref is None else self._checked(ref, "ref")
        if max_bin is not None:
            self.max_bin = check_number("max_bin", max_bin, "[2, 65536]", Integral)
