"""One column on the host, in a form that does not depend on the library that it came from."""

import datetime
import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

# What CSV writers put for a missing value. pandas reads them as such, and Polars leaves them as text.
# A saved DMatrix holds their places, so add only at the end.
MARKS = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)
_NOT_A_NUMBER = frozenset(["", "?", "NaT", *MARKS])
_BOOLEANS = {"true": True, "false": False}


class Column(NamedTuple):
    """Row i holds `values[i]`, or with codes `values[codes[i]]`. NaN, NaT and a code of -1 are missing."""

    values: np.ndarray  # numbers, booleans, datetime64, timedelta64, or `str` objects
    codes: np.ndarray | None = None
    is_categorical: bool = False  # by its type. Text may yet turn out to be numbers.
    is_ordered: bool = False  # the categories have an order, which is that of `values`
    has_declared_codes: bool = False  # the frame's own, which do not depend on the rows that it holds

    @classmethod
    def around_nulls(cls, present: np.ndarray, is_null: np.ndarray) -> Self:
        return cls(present, np.where(is_null, -1, np.cumsum(~is_null) - 1) if is_null.any() else None)

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def is_time(self) -> bool:
        return self.values.dtype.kind in "Mm"

    @property
    def is_empty(self) -> bool:
        """Whether `values` are all missing. The first usually tells."""
        return not any((part == part).any() for part in (self.values[:1], self.values))

    def as_categories_of(self, codes: np.ndarray, is_ordered: bool) -> "Column":
        """The column that holds, in each row, the row of this one that its code names."""
        codes = codes.astype(np.intp)
        codes = codes if self.codes is None else np.append(self.codes, -1)[codes]
        return Column(self.values, codes, True, is_ordered, has_declared_codes=True)

    def by_row(self, of_values: np.ndarray) -> np.ndarray:
        """Floats for each row, given those for each of `values`."""
        return of_values if self.codes is None else np.append(of_values, np.float32("nan"))[self.codes]

    def without(self, is_dropped: np.ndarray) -> "Column":
        """The column with these of its `values` missing."""
        if not is_dropped.any():
            return self
        kept = Column.around_nulls(self.values[~is_dropped], is_dropped)
        codes = kept.codes if self.codes is None else np.append(np.asarray(kept.codes), -1)[self.codes]
        return self._replace(values=kept.values, codes=codes)

    def present(self) -> "Column":
        """The column with only such `values` as some row holds, none of which is missing."""
        is_absent = self.values == "" if self.is_text else self.values != self.values
        if self.codes is not None:
            is_absent |= np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:] == 0
        return self.without(is_absent)


def is_missing_value(value: Any) -> bool:
    # NaN is unequal to itself, and comparing pandas' NA gives NA again.
    differs = value != value
    return value is None or not (differs is False or differs is np.False_)


def column_of(array: np.ndarray) -> Column:
    """Any 1-D array. Raises TypeError for objects that are not single values."""
    if array.dtype.kind in "biufMm":
        return Column(array)
    if array.dtype.kind not in "OUST":
        raise TypeError(f"its type is {array.dtype}")
    places: dict[Any, int] = {}
    codes = np.fromiter((places.setdefault(value, len(places)) for value in array.tolist()), np.intp)
    return column_of_distinct(places, codes)


def column_of_distinct(objects: Iterable[Any], codes: np.ndarray) -> Column:
    """Python objects, as the narrowest kind of column that holds them all."""
    values = np.fromiter(objects, object)
    if set(map(type, values)) == {str}:
        return Column(values, codes)
    column = Column(values, codes).without(np.fromiter(map(is_missing_value, values), bool))
    return column._replace(values=_typed(column.values))


def _typed(objects: np.ndarray) -> np.ndarray:
    kinds = set(map(type, objects))

    def are_all(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if kinds and are_all(datetime.date, np.datetime64):
        return np.array([_as_instant(value) for value in objects])
    if kinds and are_all(datetime.timedelta, np.timedelta64):
        return np.array([np.timedelta64(getattr(value, "asm8", value)) for value in objects])
    if kinds == {datetime.time}:
        return np.array([np.datetime64(f"1970-01-01T{time.replace(tzinfo=None)}") for time in objects])
    if kinds and are_all(bool, np.bool_):
        return objects.astype(bool)
    if are_all(Real, Decimal, np.bool_):
        return _as_numbers(objects.tolist())
    if any(issubclass(kind, complex) for kind in kinds):
        raise TypeError("it holds complex numbers")
    return np.fromiter(map(as_text, objects), object)


def _as_instant(value: Any) -> np.datetime64:
    if hasattr(value, "asm8"):  # pandas' own, which has nanoseconds
        return value.asm8
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def _as_numbers(numbers: list[Any]) -> np.ndarray:
    """Integers stay integers where they fit, since a float64 would round long ones."""
    if numbers and all(isinstance(number, Integral) for number in numbers):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
                return np.array(numbers, dtype)
    return np.array(numbers, np.float64)


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_missing_mark(text: str) -> bool:
    return text.strip() in _NOT_A_NUMBER


def parse_number(text: str) -> float:
    """An `int` if it can be one. Raises ValueError if `text` is neither a number nor a missing one."""
    if is_missing_mark(text):
        return np.nan
    if "_" in text:  # Python would skip it
        raise ValueError(f"could not convert string to float: {text!r}")
    return int(text) if len(text) < 40 and text.strip().lstrip("+-").isdecimal() else float(text)


def parse_boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.strip().lower())


def with_booleans_as_digits(column: Column) -> Column:
    """Of a text column that stands for numbers."""
    texts = (text if (flag := parse_boolean(text)) is None else str(int(flag)) for text in column.values)
    return column._replace(values=np.fromiter(texts, object))


def only_numbers(column: Column) -> Column:
    """A text column with all else missing."""
    return column.without(~np.fromiter(map(is_number, column.values), bool))


def is_number(text: str) -> bool:
    try:
        return not math.isnan(parse_number(text))
    except ValueError:
        return False


def is_number_or_mark(text: str) -> bool:
    try:
        parse_number(text)
    except ValueError:
        return False
    return True


def parsed(column: Column) -> Column:
    """A text column as numbers. Raises ValueError, with the text, at the first that is none."""
    numbers = np.fromiter(map(parse_number, column.values), object)
    column = column._replace(values=numbers).without(numbers != numbers)
    return column._replace(values=_as_numbers(column.values.tolist()))
