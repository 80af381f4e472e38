"""SHAP values in the form that the shap package's plots take."""

from typing import Any

import numpy as np

from gpuboost.backends.arrays import to_host
from gpuboost.backends.shap import dense_columns
from gpuboost.data.table import Table, read_table
from gpuboost.estimators.base import Estimator
from gpuboost.inspection.contributions import by_feature, contributions
from gpuboost.native.booster import Booster
from gpuboost.native.matrix import DMatrix, rows_of


def explain(model: Estimator | Booster, X: Any) -> Any:
    """A `shap.Explanation` of each row of X, for `shap.plots`. A Booster also takes a DMatrix."""
    try:
        from shap import Explanation
    except ImportError as error:
        raise ImportError(
            "explain needs the shap package: pip install shap. The values alone, from shap_values or "
            "pred_contribs, do not."
        ) from error

    if isinstance(model, Booster):
        boosted, margins = model.model, None
        if isinstance(X, DMatrix):
            rows = boosted.conformed(rows_of(X, "X"), "X")
            table, margins = rows.own_table(), rows.margins
        else:
            table = read_table(X, schema=boosted.schema)
        values = contributions(boosted, table.values, margins, boosted.tree_rounds(None))
    elif isinstance(model, Estimator):
        model._check_fitted()
        table = read_table(X, schema=model._schema)
        values = model._contributions(table.values, has_pairs=False)
    else:
        raise TypeError(f"model must be one of gpuboost's estimators or a Booster, got {type(model)}.")

    values, data = to_host(values), dense_columns(table.values, np.arange(table.values.shape[1]))
    data, classes = to_host(data), getattr(model, "classes_", None)
    is_by_class = isinstance(classes, np.ndarray) and len(classes) == values.shape[1] > 1
    return Explanation(
        by_feature(values),
        base_values=values[:, :, -1] if values.shape[1] > 1 else values[:, 0, -1],
        data=data,
        display_data=_as_given(table, data),
        feature_names=table.feature_names and list(map(str, table.feature_names)),
        output_names=list(map(str, np.asarray(classes))) if is_by_class else None,
    )


def _as_given(table: Table, data: np.ndarray) -> np.ndarray | None:
    """The table with categories in place of their codes, if it has any."""
    if not table.categories:
        return None
    shown = data.astype(object)
    for column, categories in table.categories.items():
        is_known = ~np.isnan(data[:, column])
        shown[is_known, column] = categories[data[is_known, column].astype(np.intp)]
    return shown
