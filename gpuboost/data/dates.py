"""Dates that are written as text."""

import datetime
import re

import numpy as np

from gpuboost.data.columns import Column
from gpuboost.data.limits import brief

_NAMES = "january february march april may june july august september october november december".split()
_MONTHS = {name[:length]: month for month, name in enumerate(_NAMES, 1) for length in (3, 4, 9)}
_TIME = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>[12]\d{3})",
        r"(?P<day>\d\d?)(?P<either>[-/])(?P<month>\d\d?)(?P=either)(?P<year>[12]\d{3})",
        r"(?P<day>\d\d?)(?P<either>/)(?P<month>\d\d?)/(?P<year>\d\d)",
        r"(?:[a-z]+, )?(?P<day>\d\d?)[- ](?P<month>[a-z]{3,9})[- ](?P<year>\d{4}|\d\d)",
        r"(?:[a-z]+, )?(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
# Quick to fail on other text.
MAY_BE_DATE = re.compile(r"\s*(\d{1,4}[-/. ]\w|[A-Za-z]{3,9}[.,]? \w+.*\d{4})")
_EPOCH, _SECOND = datetime.datetime(1970, 1, 1), datetime.timedelta(seconds=1)


class AmbiguousDateError(ValueError):
    """A model keeps no format, and a batch must not be read by what its other rows happen to show."""


def parse_date(text: str) -> int | None:
    """Nanoseconds since 1970 in UTC, or None if `text` is no date."""
    match = next(filter(None, (form.fullmatch(text.strip()) for form in _FORMS)), None)
    if match is None:
        return None
    parts = match.groupdict("")
    month = int(parts["month"]) if parts["month"].isdecimal() else _MONTHS.get(parts["month"].lower(), 0)
    day, hour = int(parts.get("day", 1)), int(parts["hour"] or 0)
    if "either" in parts and month > 12:
        day, month = month, day
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    year = int(parts["year"]) + 2000 * (len(parts["year"]) == 2)
    try:
        local = datetime.datetime(
            year, month, day, hour, int(parts["minute"] or 0), int(parts["second"] or 0)
        )
    except ValueError:
        return None
    if len(parts["year"]) == 2:
        raise AmbiguousDateError(f"{text!r}, whose year has only two digits")
    if "either" in parts and day <= 12 and day != month:
        raise AmbiguousDateError(f"{text!r}, in which either the day or the month could come first")
    offset = 3600 * int(parts["hours"] or 0) + 60 * int(parts["minutes"] or 0)
    seconds = (local - _EPOCH) // _SECOND + (offset if parts["sign"] == "-" else -offset)
    return seconds * 10**9 + int(parts["fraction"].ljust(9, "0"))


def is_date(text: str) -> bool:
    """An ambiguous one too."""
    try:
        return parse_date(text) is not None
    except AmbiguousDateError:
        return True


def parsed_dates(texts: Column, label: str) -> Column:
    """A text column as dates. All its values must be dates."""
    times = []
    for text in texts.values:
        try:
            time = parse_date(text)
        except AmbiguousDateError as error:
            raise ValueError(
                f"{label} holds the date {error}. Convert it, for example with pandas.to_datetime and its "
                "format. If the dates are labels, give the column a categorical type."
            ) from None
        if time is None:
            raise ValueError(
                f"{label} holds {brief(text)}, where dates are expected. Correct or empty that cell, or "
                "convert the column, for example with pandas.to_datetime."
            )
        times.append(time)
    if any(time % 1000 for time in times) and max(map(abs, times)) < 2**63:
        return texts._replace(values=np.array(times, "M8[ns]"))
    return texts._replace(values=np.array([time // 1000 for time in times], "M8[us]"))
