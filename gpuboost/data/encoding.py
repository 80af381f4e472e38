"""Turning columns into floats: as a model's schema says, or by what they hold."""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.categories import check_not_codes, codes_among, find_categories, given_codes
from gpuboost.data.columns import (
    Column,
    as_text,
    is_number_or_mark,
    only_numbers,
    parsed,
    with_booleans_as_digits,
)
from gpuboost.data.dates import parsed_dates
from gpuboost.data.limits import brief
from gpuboost.data.numbers import as_floats, choose_origin, is_marker
from gpuboost.data.schema import Schema
from gpuboost.data.text import interpreted, without_placeholders


class TextNotes(NamedTuple):
    """What a table that is read without a model keeps for one, which knows better what its texts are."""

    converted: dict[int, Column]  # the text columns that became numbers or dates
    doubts: list[str]  # why others, left as categories, cannot start a fit


class Encoder:
    """Without a schema, it gathers what one needs from the columns that it is given."""

    def __init__(
        self,
        name: str,
        feature_names: tuple[Any, ...] | None,
        schema: Schema | None,
        missing: float,
        is_categorical: dict[int, bool],
        notes: TextNotes | None = None,
    ) -> None:
        self.name, self.feature_names, self.missing = name, feature_names, missing
        self._is_fitted, self._is_categorical, self._notes = schema is not None, is_categorical, notes
        self.categories = {} if schema is None else schema.categories
        self.origins = {} if schema is None else schema.origins
        self.times = () if schema is None else schema.times
        self.numerals = () if schema is None else schema.numerals
        self.coded = () if schema is None else schema.coded
        self._is_xgboosts = schema is not None and schema.absent_is_missing
        self.declared: dict[int, np.ndarray] = {}
        self.ordered: tuple[int, ...] = ()

    def special_columns(self) -> set[int]:
        """Those that are not taken as they are, even from a table of plain numbers."""
        if self._is_fitted:
            return {*self.categories, *self.origins, *self.times}
        return {index for index, is_categorical in self._is_categorical.items() if is_categorical}

    def label(self, index: int) -> str:
        return f"Column {index if self.feature_names is None else self.feature_names[index]!r} of {self.name}"

    def encode(self, index: int, column: Column) -> np.ndarray:
        """One float for each row."""
        if not (index in self.coded and column.has_declared_codes):  # which dropping a value would shift
            column = self._without_marker(column)
        if not self._is_fitted:
            column = self._learn(index, column)
        if index in self.coded:
            return given_codes(column, len(self.categories[index]), self.label(index))
        if index in self.categories:
            if self._is_xgboosts:
                check_not_codes(self.categories[index], column, self.label(index))
            return codes_among(self.categories[index], column, self.label(index))
        if column.is_text or column.is_time != (index in self.times):
            column = self._converted(index, column.present())
        return column.by_row(as_floats(column.values, self.origins.get(index, 0.0)))

    def _without_marker(self, column: Column) -> Column:
        if self.missing != self.missing or column.is_text or column.is_time:
            return column
        return column.without(is_marker(column.values, self.missing))

    def _learn(self, index: int, column: Column) -> Column:
        is_categorical = self._is_categorical.get(index, column.is_categorical or None)
        if not is_categorical and column.is_empty and not column.is_time:
            # Readers give a column of nulls any type, and what it holds later cannot matter.
            self.numerals += (index,)
            return column._replace(values=np.full(len(column.values), np.nan, np.float32))
        if column.is_text and not is_categorical:
            column = self._without_marker(self._interpreted(index, column, is_categorical is None))
            self.numerals += (index,) * (not (column.is_text or column.is_time))
        if is_categorical or (column.is_text and is_categorical is None):
            self.categories[index] = find_categories(column, self.label(index))
            self.ordered += (index,) * column.is_ordered
            if column.has_declared_codes:
                self.declared[index] = column.values
            return column
        if column.is_time:
            self.times += (index,)
        if origin := choose_origin(column.values, self.label(index)):
            self.origins[index] = origin
        return column

    def _interpreted(self, index: int, texts: Column, may_be_labels: bool) -> Column:
        try:
            column = interpreted(texts, self.label(index), may_be_labels)
        except ValueError as error:
            if self._notes is None or not may_be_labels:
                raise
            self._notes.doubts.append(str(error))
            return texts
        if self._notes is not None and not column.is_text:
            self._notes.converted[index] = texts._replace(values=texts.values.copy())
        return column

    def _converted(self, index: int, column: Column) -> Column:
        """A column whose type is not the expected one, if it can stand for that."""
        if len(column.values) == 0:  # nothing but nulls, as in a single row, can have any type
            return column._replace(values=np.empty(0, np.float32))
        if column.is_text and index in self.times:
            return parsed_dates(without_placeholders(column), self.label(index))
        if column.is_text:
            column = with_booleans_as_digits(column)
        if index in self.numerals and index not in self.times:
            column = only_numbers(column._replace(values=np.fromiter(map(as_text, column.values), object)))
        if index in self.times:
            raise ValueError(
                f"{self.label(index)} holds {brief(str(column.values[0]))}, but in fit it held dates or "
                "durations. Convert it, for example with pandas.to_datetime."
            )
        if column.is_text:
            try:
                return self._without_marker(parsed(column))
            except ValueError:
                stray = next(text for text in column.values if not is_number_or_mark(text))
                fault = f"it holds {brief(stray)}"
        else:
            fault = f"it holds the time {column.values[0]}"
        why = "as it did in fit" if self._is_fitted else "as feature_types says"
        raise ValueError(f"{self.label(index)} must hold numbers, {why}: {fault}. Correct or remove that.")
