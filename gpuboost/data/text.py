"""What a column of text holds in a fit: numbers, dates or categories. A doubt is an error."""

import re

import numpy as np

from gpuboost.data.columns import (
    Column,
    is_missing_mark,
    is_number,
    is_number_or_mark,
    parse_boolean,
    parse_number,
    parsed,
    with_booleans_as_digits,
)
from gpuboost.data.dates import MAY_BE_DATE, is_date, parsed_dates
from gpuboost.data.limits import brief

# A number as people write it: with a currency, a percent sign, groups of digits or a decimal comma.
_WRITTEN_NUMBER = re.compile(
    r"\s*[-+\u2212(]?[$€£¥₹]?\s?-?(\d{1,3}([,.'\s]\d{3})+|\d+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?\s?[%$€£]?\)?\s*"
)
# Among quantities, what people and spreadsheets put for none. Among codes, it may be one.
_PLACEHOLDER = re.compile(r"\s*([-.?\u2013\u2014]+|#[A-Z/0]+[!?]|\\N|n\.?/?a\.?|null|none|missing)\s*", re.I)
_FEW, _MOST_CODES, _MOST_LABELS = 8, 32, 256  # distinct values
_LEAST_SHARE = 0.9  # of a column's rows or distinct values, for the rest to be stray
_KEEP = "If they are labels, give the column a categorical type, or 'c' in feature_types."


def interpreted(column: Column, label: str, may_be_labels: bool = True) -> Column:
    """Numbers or dates if that is what the texts are. Else `column` itself."""
    texts = column.present()
    try:
        numbers = parsed(texts)
    except ValueError:
        if _are_booleans_and_marks(texts.values):  # of which pandas makes booleans, and Polars text
            return parsed(with_booleans_as_digits(texts))
        return _as_dates(texts, label) or _despite_strays(texts, label) or column
    return column if may_be_labels and _are_labels(texts, numbers, label) else numbers


def _are_labels(texts: Column, numbers: Column, label: str) -> bool:
    """Whether reading them as numbers would merge such texts as "3.1" and "3.10", or "7" and "07"."""
    if len(np.unique(numbers.values)) == len(numbers.values):
        return False
    firsts: dict[float, str] = {}
    for text in sorted(filter(is_number, texts.values)):
        first = firsts.setdefault(numbers.values.dtype.type(parse_number(text)), text)
        if first is not text and _digits(first) != _digits(text):
            if len(texts.values) <= _MOST_LABELS and not _are_mostly_distinct(_counts(texts)):
                return True
            raise ValueError(
                f"{label} holds {brief(first)} and {brief(text)}, which are one number but two texts. If "
                f"they are numbers, convert the column. {_KEEP}"
            )
    return False


def _digits(text: str) -> str:
    """Without what cannot tell two labels of one number apart."""
    return re.sub(r"\.0*$|^0(?=\.\d*[1-9])", "", text.strip().lstrip("+-").lower())


def _are_booleans_and_marks(texts: np.ndarray) -> bool:
    are_all = all(is_missing_mark(text) or parse_boolean(text) is not None for text in texts)
    return are_all and any(map(is_missing_mark, texts))


def _as_dates(texts: Column, label: str) -> Column | None:
    if not any(map(MAY_BE_DATE.match, texts.values)):
        return None
    texts = without_placeholders(texts)
    counts = _counts(texts)
    are_dates = len(counts) > 0 and all(
        _prevail(np.fromiter(map(bool, map(test, texts.values)), bool), counts)
        for test in (MAY_BE_DATE.match, is_date)
    )
    return parsed_dates(texts, label) if are_dates else None


def without_placeholders(texts: Column) -> Column:
    are_gaps = (is_missing_mark(text) or bool(_PLACEHOLDER.fullmatch(text)) for text in texts.values)
    return texts.without(np.fromiter(are_gaps, bool))


def _despite_strays(texts: Column, label: str) -> Column | None:
    """The numbers of a column of quantities with placeholders. None if it holds labels."""
    if len(texts.values) <= _FEW:
        return None
    if sum(map(bool, map(_WRITTEN_NUMBER.fullmatch, texts.values))) <= _FEW:
        return None
    texts = without_placeholders(texts)
    counts = _counts(texts)
    is_written = np.fromiter(map(bool, map(_WRITTEN_NUMBER.fullmatch, texts.values)), bool)
    is_quantity = is_written.sum() > _MOST_CODES or _are_mostly_distinct(counts[is_written])
    if not (is_quantity and _prevail(is_written, counts)):
        return None
    if strays := [text for text in texts.values if not is_number_or_mark(text)]:
        raise ValueError(
            f"{label} holds numbers, but {len(strays):,} of its texts cannot be read as one, such as "
            f"{brief(min(strays))}. Correct or empty those cells, or tell the file's reader its decimal and "
            f"thousands marks. {_KEEP}"
        )
    return parsed(texts)


def _counts(texts: Column) -> np.ndarray:
    """The rows that hold each value."""
    return np.ones(len(texts.values), np.intp) if texts.codes is None else np.bincount(texts.codes + 1)[1:]


def _are_mostly_distinct(counts: np.ndarray) -> bool:
    return len(counts) > _FEW and counts.sum() < 2 * len(counts)


def _prevail(is_chosen: np.ndarray, counts: np.ndarray) -> bool:
    return bool(max(is_chosen.mean(), counts[is_chosen].sum() / counts.sum()) >= _LEAST_SHARE)
