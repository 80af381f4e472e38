"""Numbers and times as floats that keep distinct values distinct."""

from functools import lru_cache

import numpy as np

from gpuboost.warnings import warn_caller

LONGEST_EXACT = 2**53  # a float64 holds every integer up to this


def choose_origin(values: np.ndarray, label: str) -> float:
    """What to subtract from long integers, or from times with nanoseconds, for a float64 to hold them."""
    if values.dtype.kind in "Mm":
        values = values[values == values]
        whole, nanoseconds = _split_seconds(values)
        if not (nanoseconds % 1000).any():
            return 0.0
    elif has_long_integers(values):
        whole = values
    else:
        return 0.0
    origin = float(np.partition(whole, len(whole) // 2)[len(whole) // 2])
    ordered = np.sort(values)
    floats = as_floats(ordered, origin)
    is_merged = (floats[1:] == floats[:-1]) & (ordered[1:] != ordered[:-1])
    if is_merged.any():
        first = is_merged.argmax()
        warn_caller(
            f"{label} spans more than 53 bits, so no split can part {ordered[first]} from "
            f"{ordered[first + 1]}. If such neighbours matter, give the low digits a column of their own."
        )
    return origin


def has_long_integers(values: np.ndarray) -> bool:
    """For host and device arrays."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > LONGEST_EXACT


def may_be_rounded(values: np.ndarray) -> bool:
    """Whether floats that were made of integers too could have lost digits."""
    return values.dtype == np.float64 and bool((np.abs(values) >= LONGEST_EXACT).any())


def is_marker(values: np.ndarray, missing: float) -> np.ndarray:
    """Which of the values, on the host or the device, stand for a missing one."""
    found = values == missing
    # A float32 column may have been widened. But a whole marker such as 999999999 rounds to a likely value.
    if values.dtype == np.float64 and (missing % 1 or abs(missing) > LONGEST_EXACT):
        for rounded in _roundings(missing, np.float32):
            found |= values == rounded
    return found


def may_hide_marker(values: np.ndarray, missing: float) -> bool:
    """Whether an array that was made of several columns holds what a narrow one would make of `missing`."""
    return missing == missing and any(
        (values == rounded).any() for rounded in _roundings(missing, np.float32, np.float16)
    )


@lru_cache(64)
def _roundings(number: float, *dtypes: type) -> list[float]:
    with np.errstate(over="ignore", under="ignore"):
        return list({float(dtype(number)) for dtype in dtypes} - {number, 0.0, np.inf, -np.inf})


def as_floats(values: np.ndarray, origin: float = 0.0) -> np.ndarray:
    """`values - origin`, with times in seconds."""
    if values.dtype.kind in "Mm":
        whole, nanoseconds = _split_seconds(values)
        return np.where(values == values, (whole - origin) + nanoseconds / 1e9, np.nan)
    if origin == 0:
        return values.astype(float_type(values.dtype), copy=False)
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - origin
    # Each half is subtracted exactly, and neither can overflow.
    high, low = divmod(origin, 2.0**32)
    return ((values >> 32) - high) * 2.0**32 + ((values & 0xFFFFFFFF) - low)


def float_type(dtype: np.dtype) -> type:
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def fits_float32(floats: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        parts = (floats[:64], floats)  # the first few usually tell
        return floats.itemsize == 4 or all(
            np.array_equal(x.astype(np.float32), x, equal_nan=True) for x in parts
        )


def _split_seconds(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole seconds and nanoseconds, which are the same whatever unit `times` has."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.view(np.int64), (times - seconds).astype("m8[ns]").view(np.int64)
