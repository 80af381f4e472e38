"""How much a model uses each feature, and where it cuts one."""

from numbers import Integral

import numpy as np

from gpuboost.inspection.view import ModelView
from gpuboost.model import LEAF, LinearModel
from gpuboost.model.structure import as_shares
from gpuboost.training.params import check_choice, check_number

IMPORTANCE_TYPES = {
    "weight": "Number of splits",
    "gain": "Mean gain of a split",
    "cover": "Mean cover of a split",
    "total_gain": "Total gain",
    "total_cover": "Total cover",
}


def importances(view: ModelView, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The features in use, and their scores. A linear model's are its weights, with a column per output."""
    if isinstance(view.learned, LinearModel):
        check_choice("With booster='gblinear', importance_type", kind, ["weight"])
        weights = view.learned.weights
        return np.arange(weights.shape[1]), weights.T if len(weights) > 1 else weights[0]
    check_choice("importance_type", kind, list(IMPORTANCE_TYPES))
    trees, splits = view.trees, view.trees.left != LEAF
    used, owners, counts = np.unique(trees.feature[splits], return_inverse=True, return_counts=True)
    if kind == "weight":
        return used, counts.astype(float)
    totals = np.bincount(owners, getattr(trees, kind.removeprefix("total_"))[splits])
    return used, totals if kind.startswith("total_") else totals / counts


def importance_shares(view: ModelView, kind: str | None) -> np.ndarray:
    """A share for every feature. By default trees are judged by gain, and weights by their size."""
    default = "weight" if isinstance(view.learned, LinearModel) else "gain"
    used, scores = importances(view, default if kind is None else kind)
    amounts = np.zeros(view.features.schema.n_features)
    amounts[used] = abs(scores) if scores.ndim == 1 else abs(scores).sum(axis=1)
    return as_shares(amounts)


def threshold_histogram(view: ModelView, name: str, n_bins: int | None) -> np.ndarray:
    """The upper edge and the count of each bin that holds some of a feature's thresholds."""
    trees, schema = view.trees, view.features.schema
    names = [view.features.name(feature) for feature in range(schema.n_features)]
    if name not in names:
        raise ValueError(f"feature must be the name of one, such as {names[0]!r}, got {name!r}.")
    feature = names.index(name)
    splits = (trees.left != LEAF) & (trees.feature == feature)
    if feature in schema.categories or (trees.n_categories is not None and trees.n_categories[splits].any()):
        raise ValueError(f"{name!r} is categorical, so it has no split values. See trees_to_dataframe.")
    thresholds = trees.threshold[splits & np.isfinite(trees.threshold)]
    edges, counts = np.unique(thresholds, return_counts=True)
    most_bins = len(edges) if n_bins is None else check_number("bins", n_bins, "[1, inf)", Integral)
    if len(edges) > 1:
        bounds = np.linspace(edges[0], edges[-1], min(most_bins, len(edges)) + 1)
        edges, counts = bounds[1:], np.histogram(thresholds, bounds)[0]
    return np.column_stack([edges + schema.origins.get(feature, 0.0), counts])[counts > 0]
