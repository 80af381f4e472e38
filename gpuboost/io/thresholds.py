"""Thresholds for XGBoost and ONNX, which read plain float32 numbers, and what those cannot express."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model import LEAF, Ensemble, LinearModel

_MOST_NAMED = 5
_BEYOND_FLOAT32 = 2.0**128  # where the next float32 would be after the largest


def columns_named(schema: Schema, columns: Iterable[int]) -> str:
    """As "column(s) 'a', 'b'", for a message."""
    names = [repr(schema.feature_names[i] if schema.feature_names else i) for i in sorted(set(columns))]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"column(s) {', '.join(names[:_MOST_NAMED])}{more}"


def without_origins(trees: Ensemble, schema: Schema) -> Ensemble:
    """With thresholds on the columns' own values."""
    thresholds = trees.threshold.copy()
    for column, origin in schema.origins.items():
        thresholds[(trees.feature == column) & (trees.left != LEAF)] += origin
    return replace(trees, threshold=thresholds)


def sides_of_zero(trees: Ensemble, schema: Schema) -> np.ndarray:
    """The `missing_left` under which it is all the same if an absent entry is read as 0 or as missing."""
    zeros = {column: -origin for column, origin in schema.origins.items()}
    zeros |= {column: _code_of_zero(values) for column, values in schema.categories.items()}
    values = np.zeros(len(trees.left))
    for column, zero in zeros.items():
        values[trees.feature == column] = zero
    goes_left = values <= trees.threshold
    if trees.n_categories is not None and trees.categories is not None:
        owners = np.arange(len(values)).repeat(trees.n_categories)
        goes_left[owners] = True
        goes_left[owners[trees.categories == values[owners]]] = False
    return np.where(np.isnan(values) | (trees.left == LEAF), trees.missing_left, goes_left)


def _code_of_zero(categories: np.ndarray) -> float:
    has_zero = categories.dtype.kind in "biuf" and 0 in categories
    return float((categories == 0).argmax()) if has_zero else np.nan


def used_columns(learned: Ensemble | LinearModel) -> set[int]:
    if isinstance(learned, LinearModel):
        return set(range(learned.weights.shape[1]))
    return set(np.unique(learned.feature[learned.left != LEAF]).tolist())


def number_caveats(
    learned: Ensemble | LinearModel, schema: Schema, target: str, is_float32: bool, remedy: str = ""
) -> Iterator[str]:
    """What `target` will make of numeric columns. The thresholds are still measured from their origins."""
    used = used_columns(learned)
    if times := used & set(schema.times):
        yield f"{target} must be given the times in {columns_named(schema, times)} as seconds since 1970."
    if long := used & schema.origins.keys():
        yield (
            f"{target} will round the values of {columns_named(schema, long)}, which are too long for a "
            "float, so some predictions will differ. Subtract a constant from them before training."
        )
    if isinstance(learned, LinearModel) or not is_float32:
        return
    is_fine = _need_float64(learned.threshold) & (learned.left != LEAF)
    if fine := set(learned.feature[is_fine].tolist()) - long - schema.categories.keys():
        yield (
            f"{target} will round its input to float32, but splits on {columns_named(schema, fine)} are "
            f"finer than that, so some rows may go the other way.{remedy}"
        )


def to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def floored_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """The thresholds that part float32 values as these do."""
    nearest = to_float32(thresholds)
    with np.errstate(over="ignore"):
        return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)


def conditions_of(thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the least float32 above it: XGBoost's test is `float32(x) < condition`."""
    with np.errstate(over="ignore"):
        return np.nextafter(floored_to_float32(thresholds), np.float32("inf"))


def thresholds_of(conditions: np.ndarray) -> np.ndarray:
    """For each float32 condition, the largest float64 that is below it when rounded to float32."""
    conditions = to_float32(conditions)
    with np.errstate(over="ignore"):
        neighbours = np.stack([np.nextafter(conditions, np.float32("-inf")), conditions]).astype(np.float64)
    middles = neighbours.clip(-_BEYOND_FLOAT32, _BEYOND_FLOAT32).mean(axis=0)
    thresholds = np.where(to_float32(middles) < conditions, middles, np.nextafter(middles, -np.inf))
    return np.where(conditions == -np.inf, -np.inf, thresholds)


def _need_float64(thresholds: np.ndarray) -> np.ndarray:
    """Which thresholds had no float32 between their values. Training takes a float32 wherever one serves."""
    return (to_float32(thresholds) != thresholds) & (thresholds_of(conditions_of(thresholds)) != thresholds)
