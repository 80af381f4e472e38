"""XGBoost's numbers: lists of integers or float32, and settings as text."""

import json
from typing import Any

import numpy as np

from gpuboost.io.checks import count, require
from gpuboost.io.thresholds import to_float32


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


def integer_setting(settings: Any, name: str, default: int | None = None) -> int:
    return count(int(settings[name] if default is None else settings.get(name, default)), name)


def list_setting(text: str) -> list[float]:
    """From "0.5", "[0.1,0.9]" or "(0.1,0.9)"."""
    return [float(each) for each in json.loads("[" + text.strip("[]()").rstrip(",") + "]")]


def as_setting(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ",".join(map(as_setting, value)) + "]"
    return str(int(value) if isinstance(value, bool) else value)
