"""What a model knows about the columns that it was fitted on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.limits import first_few

_NUMERIC_TYPES = ("q", "float", "int", "i")


class Schema(NamedTuple):
    """Plain data. Columns are named by their index."""

    n_features: int
    feature_names: tuple[Any, ...] | None
    owner: str  # the estimator's name, for messages
    categories: dict[int, np.ndarray] = {}  # noqa: RUF012 - the value that each code stands for
    missing: float = np.nan  # a number that means missing, as NaN does
    absent_is_missing: bool = False  # XGBoost's reading of a sparse matrix, for models that it trained
    times: tuple[int, ...] = ()  # dates and durations, which are held as seconds (since 1970, in UTC)
    origins: dict[int, float] = {}  # noqa: RUF012 - subtracted from values too long for a float64
    numerals: tuple[int, ...] = ()  # held only nulls, or text of numbers; all but numbers is unseen there
    coded: tuple[int, ...] = ()  # categorical columns of which an XGBoost file knew only the codes
    was_sparse: bool = False  # the table of the fit
    ordered: tuple[int, ...] = ()  # categorical columns whose type gave an order; only a fit needs them
    declared: dict[int, np.ndarray] = {}  # noqa: RUF012 - the categories of a column's type, used or not

    def has_only_numbers(self) -> bool:
        """Whether every column takes its numbers as they are."""
        return not (self.categories or self.origins or self.times)

    def places_in(self, names: tuple[Any, ...] | None, n_columns: int, name: str) -> list[int] | None:
        """Where each fitted column is among the given ones, or None if they are in order."""
        fitted = self.feature_names
        if names is not None and fitted is not None and names != fitted:
            if set(fitted) == set(names):
                return _places(fitted, names)
            fitted_texts, texts = tuple(map(str, fitted)), tuple(map(str, names))  # as files keep them
            if set(fitted_texts) == set(texts) and len(set(texts)) == len(texts) == len(fitted):
                return None if fitted_texts == texts else _places(fitted_texts, texts)
            # A frame made from a bare array has only positions for names, which say nothing against others.
            places = {text: place for place, text in enumerate(fitted_texts)}
            has_moved = any(places.get(text, place) != place for place, text in enumerate(texts))
            if has_moved or tuple(range(len(fitted))) not in (fitted, names):
                _check_same_names(fitted, names, name)
        if n_columns != self.n_features:
            raise ValueError(
                f"{name} has {n_columns} features, but {self.owner} is expecting {self.n_features} "
                "features as input."
            )
        return None


def _places(fitted: tuple[Any, ...], given: tuple[Any, ...]) -> list[int]:
    places = {column: place for place, column in enumerate(given)}
    return [places[column] for column in fitted]


def _check_same_names(fitted: tuple[Any, ...], given: tuple[Any, ...], name: str) -> None:
    faults = [
        f"{label}: {first_few(sorted(names, key=str))}"
        for label, names in [("missing", set(fitted) - set(given)), ("unseen", set(given) - set(fitted))]
        if names
    ]
    if faults:
        raise ValueError(f"The columns of {name} are not those seen in fit ({'; '.join(faults)}).")


def read_feature_types(feature_types: Sequence[str] | None, n_features: int) -> dict[int, bool]:
    """Whether each column is categorical, for those of which the caller says so."""
    if feature_types is None:
        return {}
    types = [feature_types] * n_features if isinstance(feature_types, str) else list(feature_types)
    if len(types) != n_features:
        raise ValueError(f"feature_types has {len(types)} entries, but there are {n_features} features.")
    for kind in types:
        if kind != "c" and kind not in _NUMERIC_TYPES:
            raise ValueError(f"feature_types holds {kind!r}. Use 'c' for categories and 'q' for numbers.")
    return {index: kind == "c" for index, kind in enumerate(types)}
