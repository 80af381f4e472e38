"""XGBoost's numbers: float32 values, settings as text, and a strict comparison with rounded input."""

import json
from typing import Any

import numpy as np

from gpuboost.io.checks import count, require

_BEYOND_FLOAT32 = 2.0**128  # where the next float32 would be after the largest


def integers(values: Any, name: str) -> np.ndarray:
    found = _as_array(values, f"{name} is not integers")
    require(found.ndim == 1 and (found.dtype.kind in "iub" or not len(found)), f"{name} is not integers")
    return found.astype(np.int64)


def floats(values: Any, name: str) -> np.ndarray:
    """The float32 that each number stands for, as float64."""
    found = _as_array(values, f"{name} is not numbers")
    require(found.ndim == 1 and found.dtype.kind in "iuf", f"{name} is not numbers")
    with np.errstate(invalid="ignore"):
        return to_float32(found).astype(np.float64)


def _as_array(values: Any, fault: str) -> np.ndarray:
    """NumPy would give every item of a list the room of its longest text."""
    require(isinstance(values, np.ndarray) or set(map(type, values)) <= {int, float, bool}, fault)
    return np.asarray(values)


def to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def integer_setting(settings: Any, name: str, default: int | None = None) -> int:
    return count(int(settings[name] if default is None else settings.get(name, default)), name)


def list_setting(text: str) -> list[float]:
    """From "0.5", "[0.1,0.9]" or "(0.1,0.9)"."""
    return [float(each) for each in json.loads("[" + text.strip("[]()").rstrip(",") + "]")]


def as_setting(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(map(as_setting, value)) + "]"
    return str(int(value) if isinstance(value, bool) else value)


def thresholds_of(conditions: np.ndarray) -> np.ndarray:
    """For each float32 condition, the largest float64 that is below it when rounded to float32."""
    conditions = to_float32(conditions)
    with np.errstate(over="ignore"):
        neighbours = np.stack([np.nextafter(conditions, np.float32("-inf")), conditions]).astype(np.float64)
    middles = neighbours.clip(-_BEYOND_FLOAT32, _BEYOND_FLOAT32).mean(axis=0)
    thresholds = np.where(to_float32(middles) < conditions, middles, np.nextafter(middles, -np.inf))
    return np.where(conditions == -np.inf, -np.inf, thresholds)


def floored_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """The thresholds that part float32 values as these do."""
    nearest = to_float32(thresholds)
    with np.errstate(over="ignore"):
        return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)


def conditions_of(thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the least float32 above it."""
    with np.errstate(over="ignore"):
        return np.nextafter(floored_to_float32(thresholds), np.float32("inf"))


def need_float64(thresholds: np.ndarray) -> np.ndarray:
    """Which thresholds had no float32 between their values. Training takes a float32 wherever one serves."""
    return (to_float32(thresholds) != thresholds) & (thresholds_of(conditions_of(thresholds)) != thresholds)
