"""Finding a column's categories, and the codes of its values among them."""

from collections import defaultdict
from typing import Any

import numpy as np

from gpuboost.data.columns import (
    MARKS,
    Column,
    as_text,
    is_missing_mark,
    is_number,
    only_numbers,
    parse_boolean,
    parse_number,
    parsed,
    with_booleans_as_digits,
)
from gpuboost.data.dates import AmbiguousDateError, parse_date
from gpuboost.data.limits import MAX_CATEGORIES, MAX_CATEGORY_CHARACTERS, brief
from gpuboost.warnings import warn_caller

_MOST_PADDED_BYTES = 2**22  # of texts that are each given the room of the longest category

# The code of a mark that is no category is a NaN that says which, since another model may have it as one.
_QUIET_NAN = 0x7FC00000
_MARK_BITS = {mark: _QUIET_NAN + place for place, mark in enumerate(MARKS, 1)}


def find_categories(column: Column, label: str) -> np.ndarray:
    """The distinct values, sorted unless they have an order of their own. Of too many, the most common."""
    column = column.present()
    if column.is_text and not column.is_categorical and not _MARK_BITS.keys().isdisjoint(column.values):
        column = _without_marks(column)
    values = column.values
    if column.codes is None:
        values, counts = np.unique(values, return_counts=True)
    else:
        counts = np.bincount(column.codes + 1)[1:]
        if not (column.is_text or column.is_ordered):
            values, places = np.unique(values, return_inverse=True)
            counts = np.bincount(places, counts).astype(np.intp)
    if len(values) > MAX_CATEGORIES:
        # Equally common values stay or go together, so that the order of the rows cannot matter.
        most_rows = int(np.partition(counts, -MAX_CATEGORIES - 1)[-MAX_CATEGORIES - 1])
        warn_caller(
            f"{label} has {len(values):,} categories; the limit is {MAX_CATEGORIES:,}. Those of up to "
            f"{most_rows} row(s) count as missing. If it identifies rows, drop it."
        )
        values = values[counts > most_rows]
    if not column.is_text:
        return values
    longest = max(map(len, values), default=0)
    if len(values) * longest > MAX_CATEGORY_CHARACTERS:
        raise ValueError(
            f"{label} has {len(values):,} distinct texts of up to {longest:,} characters, which is too much "
            "to keep as categories. Drop it, or turn it into features with a text vectoriser."
        )
    return values.astype(str) if column.is_ordered else np.unique(values.astype(str))


def _without_marks(column: Column) -> Column:
    """As pandas reads them. But "None", and "NA" among codes, may be labels: they join no other gaps."""
    marks = _MARK_BITS.keys() & set(column.values)
    if len(marks) > 1 or (column.codes is not None and (column.codes < 0).any()):
        are_codes = all(len(text) == 2 and text.isupper() for text in column.values if text not in marks)
        marks -= {"None", "NA"} if are_codes else {"None"}
    return column.without(np.fromiter(map(marks.__contains__, column.values), bool))


def codes_among(categories: np.ndarray, column: Column, label: str) -> np.ndarray:
    """Each row's place in `categories` as float32, or NaN."""
    if _family(categories) != _family(column.values):
        column = column.present()  # nothing but nulls, as in a single row, can have any type
    if len(categories) == 0 or len(column.values) == 0:
        return column.by_row(_gaps(column.values))
    fitted, given = _family(categories), _family(column.values)
    if fitted == given:
        return column.by_row((_places_of_texts if given == "text" else _places)(categories, column.values))
    if (fitted, given) == ("number", "text"):
        digits = with_booleans_as_digits(column)
        if any(map(is_number, digits.values)) or all(map(is_missing_mark, digits.values)):
            return codes_among(categories, parsed(only_numbers(digits)), label)
    elif fitted == "text" and (places := _places_of_parsed(categories, column.values, label)) is not None:
        return column.by_row(places)
    raise ValueError(
        f"{label} holds {brief(as_text(column.values[0]))}, but in fit it held categories of another "
        f"type, such as {brief(str(categories[0]))}. Pass the values themselves: categories are never "
        "matched by code."
    )


def given_codes(column: Column, n_codes: int, label: str) -> np.ndarray:
    """A column's own codes, as XGBoost reads them. The last stands for any that is out of range."""
    if column.has_declared_codes:
        values = np.arange(len(column.values))
    elif (column := column.present()).values.dtype.kind in "biuf" or len(column.values) == 0:
        values = column.values
    else:
        raise ValueError(
            f"{label} holds {brief(as_text(column.values[0]))}, but the model's file has only the codes "
            "of its categories. Pass the codes, or a pandas Categorical with the same categories as in "
            "training."
        )
    codes = np.floor(values.astype(np.float64).clip(-1, n_codes).astype(np.float32))
    return column.by_row(np.where((codes < 0) | (codes >= n_codes), n_codes - 1, codes).astype(np.float32))


def check_not_codes(categories: np.ndarray, column: Column, label: str) -> None:
    """XGBoost matches a categorical column by value, but takes plain numbers for codes."""
    if column.is_categorical or categories.dtype.kind not in "iu" or column.is_empty:
        return
    if not np.array_equal(categories, np.arange(len(categories))):
        raise ValueError(
            f"{label} is not of a categorical type, so its numbers could be the categories or their codes. "
            "Pass a data frame in which it is categorical, as it was when XGBoost trained the model."
        )


def _places_of_texts(categories: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """An unseen text that differs from just one category by its outer spaces is that category."""
    places = _places(categories, texts)
    if len(unseen := np.flatnonzero(places != places)):
        bare = np.strings.strip(categories)
        sought = np.fromiter(map(str.strip, texts[unseen]), object)
        found = _places(bare, sought)
        if not _MARK_BITS.keys().isdisjoint(texts[unseen]):
            bits = places.view(np.uint32)
            bits[unseen] = [_MARK_BITS.get(texts[place], bits[place]) for place in unseen]
        if (found == found).any():
            _, inverse, counts = np.unique(bare, return_inverse=True, return_counts=True)
            is_found = (found == found) & (sought != "")
            is_found[is_found] = counts[inverse[found[is_found].astype(np.intp)]] == 1
            places[unseen[is_found]] = found[is_found]
    return places


def _places(categories: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "O" and len(values) * categories.itemsize > _MOST_PADDED_BYTES:
        known = {text: place for place, text in reversed(list(enumerate(categories.tolist())))}
        found = np.fromiter((known.get(text, -1) for text in values), np.float32, len(values))
        return np.where(found >= 0, found, _gaps(values))
    if values.dtype.kind == "O":  # one more character tells longer texts apart
        values = values.astype(f"U{categories.itemsize // 4 + 1}")
    elif values.dtype.kind == categories.dtype.kind == "f":  # 0.1 is one category in any precision
        narrowest = min(values.dtype, categories.dtype)
        with np.errstate(over="ignore"):
            values, categories = values.astype(narrowest), categories.astype(narrowest)
    # A search among signed integers for unsigned ones would round both to floats.
    sought = (
        values.astype(categories.dtype)
        if {values.dtype.kind, categories.dtype.kind} == {"i", "u"}
        else values
    )
    places = np.searchsorted(categories, sought).clip(max=len(categories) - 1)
    is_found = categories[places] == values
    if not is_found.all():  # unseen, or the categories have an order of their own
        order = np.argsort(categories, kind="stable")
        places = order[np.searchsorted(categories, sought, sorter=order).clip(max=len(categories) - 1)]
        is_found = categories[places] == values
    return np.where(is_found, places.astype(np.float32), _gaps(values))


def _gaps(values: np.ndarray) -> np.ndarray:
    """NaN for each value. Its sign marks an empty text, which a model of XGBoost's may have as a category."""
    gaps = np.full(len(values), np.nan, np.float32)
    return np.where(values == "", -gaps, gaps) if _family(values) == "text" else gaps


def decoded_texts(categories: np.ndarray, floats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The texts and codes that a column of `codes_among` was read from, with its empty texts and marks."""
    floats = floats.astype(np.float32)
    codes, marks = np.nan_to_num(floats, nan=-1).astype(np.intp), floats.view(np.int32) - np.int64(_QUIET_NAN)
    is_mark = (marks > 0) & (marks <= len(MARKS))
    used, places = np.unique(marks[is_mark], return_inverse=True)
    codes[np.signbit(floats)], codes[is_mark] = len(categories), len(categories) + 1 + places
    return np.array([*categories.tolist(), "", *(MARKS[mark - 1] for mark in used)], object), codes


def _family(array: np.ndarray) -> str:
    return {"O": "text", "U": "text", "M": "instant", "m": "duration"}.get(array.dtype.kind, "number")


def spellings_among(texts: np.ndarray, values: np.ndarray) -> list[list[int]] | None:
    """For each value, the places of the texts that a CSV reader would make it of. None if none is its type.

    A reader makes numbers of a batch that happens to hold only "7" and "12" of "7", "12" and "B".
    """
    if values.dtype.kind == "M":
        return _spellings_of_dates(texts, values)
    if values.dtype.kind not in "biuf":
        return None
    numbers: dict[Any, list[int]] = defaultdict(list)
    flags: dict[Any, list[int]] = defaultdict(list)
    for place, text in enumerate(texts.tolist()):
        if (flag := parse_boolean(text)) is not None:
            flags[flag].append(place)
        elif is_number(text):
            number = parse_number(text)
            is_narrow = values.dtype == np.float32 and isinstance(number, float) and abs(number) < 1e38
            numbers[float(np.float32(number)) if is_narrow else number].append(place)
    if flags and values.dtype == bool:
        return [flags[value] for value in values.tolist()]
    # A table of floats no longer knows that its 0 and 1 were booleans.
    if numbers or (flags and np.isin(values, (0, 1)).all()):
        return [numbers[value] or flags[value] for value in values.tolist()]
    return None


def _spellings_of_dates(texts: np.ndarray, dates: np.ndarray) -> list[list[int]] | None:
    places: dict[int, list[int]] = defaultdict(list)  # by microsecond
    for place, text in enumerate(texts.tolist()):
        try:
            time = parse_date(text)
        except AmbiguousDateError:
            return None
        if time is not None:
            places[time // 1000].append(place)
    return [places[time] for time in dates.astype("M8[us]").view(np.int64).tolist()] if places else None


def _places_of_parsed(texts: np.ndarray, values: np.ndarray, label: str) -> np.ndarray | None:
    distinct, inverse = np.unique(values, return_inverse=True)
    if (spellings := spellings_among(texts, distinct)) is None:
        return None
    for value, places in zip(distinct, spellings, strict=True):
        places.sort(key=lambda place: len(texts[place]))
        if len(bare := sorted({str(texts[place]).strip() for place in places})) > 1:
            raise ValueError(
                f"{label} holds {value}, which could be the category {bare[0]!r} or {bare[1]!r}. Read the "
                "column as text, and give it a categorical type."
            )
    return np.array([places[0] if places else np.nan for places in spellings], np.float32)[inverse]
