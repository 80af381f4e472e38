"""A Booster's predictions, shared out among the features. See backends/shap.py for the layout."""

from typing import Any

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.arrays import device_of, placed_like, to_host
from gpuboost.backends.layout import Array
from gpuboost.backends.shap import path_contributions, shap_values
from gpuboost.backends.tables import kind_of
from gpuboost.data.table import Table
from gpuboost.model import Ensemble, LinearModel
from gpuboost.prediction import Predictor, prediction_backend
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.scores import check_margins

_VISITS_PER_WALK = 4  # a row visits about this many nodes for its SHAP values in the time of one prediction


def shap_backend(device: str | None, n_jobs: int | None, table: Array, trees: Ensemble) -> Backend:
    return prediction_backend(device, n_jobs, table, trees.value.size // _VISITS_PER_WALK)


def contributions(
    model: BoostedModel,
    table: Array,
    base_margins: np.ndarray | None,
    rounds: range,
    has_pairs: bool = False,
    is_approximate: bool = False,
) -> Array:
    """(n_rows, n_outputs, n_features + 1), and with `has_pairs` the last axis twice."""
    if (kind := kind_of(table)).is_batched:
        options = rounds, has_pairs, is_approximate
        return kind.by_batch(lambda part, given: contributions(model, part, given, *options), base_margins)
    learned, predictor = model.learned, Predictor.of(model)
    check_margins(base_margins, learned)
    if isinstance(learned, LinearModel):
        result = placed_like(_linear_terms(learned, table, has_pairs), table)
    elif is_approximate:
        with predictor.backend(table, len(rounds)) as backend:
            result = path_contributions(backend, table, learned, rounds)
    else:
        with shap_backend(predictor.device, predictor.n_jobs, table, learned) as backend:
            result = shap_values(backend, table, learned, rounds, has_pairs)
    if base_margins is not None:
        with device_of(result):
            result[:, :, *[-1] * (1 + has_pairs)] += placed_like(base_margins - learned.base_scores, table)
    return result


def by_feature(values: Array) -> Array:
    """Contributions as the shap package lays them out: no expected value, and outputs last if several."""
    values = values[:, :, *[slice(-1)] * (values.ndim - 2)]
    return values[:, 0] if values.shape[1] == 1 else values.swapaxes(1, -1)  # interactions are symmetric


def explanation_fields(values: Array, table: Table, classes: Any) -> dict[str, Any]:
    """The arguments of `shap.Explanation`, from the contributions of the table's rows."""
    values, data = to_host(values), to_host(table.kind.dense_columns(np.arange(table.values.shape[1])))
    shown = data.astype(object) if table.categories else data
    for column, categories in table.categories.items():
        is_known = ~np.isnan(data[:, column])
        shown[is_known, column] = categories[data[is_known, column].astype(np.intp)]
    is_by_class = isinstance(classes, np.ndarray) and len(classes) == values.shape[1] > 1
    return {
        "values": by_feature(values),
        "base_values": values[:, :, -1] if values.shape[1] > 1 else values[:, 0, -1],
        "data": data,
        "display_data": shown if table.categories else None,
        "feature_names": table.feature_names and list(map(str, table.feature_names)),
        "output_names": list(map(str, classes)) if is_by_class else None,
    }


def _linear_terms(model: LinearModel, table: Array, has_pairs: bool) -> np.ndarray:
    """Each weight times its value. As in XGBoost, a feature is measured against 0, and not its mean."""
    values = to_host(kind_of(table).dense_columns(np.arange(table.shape[1])))
    terms = np.empty((len(table), model.n_outputs, table.shape[1] + 1))
    terms[:, :, :-1] = np.where(np.isnan(values), 0, values)[:, None] * model.weights
    terms[:, :, -1] = model.base_scores + model.bias
    if not has_pairs:
        return terms
    pairs = np.zeros((*terms.shape, terms.shape[-1]))
    np.einsum("...ii->...i", pairs)[...] = terms
    return pairs
