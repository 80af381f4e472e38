"""Reading monotone and interaction constraints, in the forms that XGBoost takes."""

import ast
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np


def _parsed(name: str, given: Any) -> Any:
    """Text such as "(1,0,-1)" as the Python value that it spells."""
    try:
        return ast.literal_eval(given.strip() or "()") if isinstance(given, str) else given
    except (SyntaxError, ValueError):
        raise ValueError(f"{name} cannot be read: {given!r}.") from None


def _place_of(feature: Any, name: str, n_features: int, names: Sequence[Any] | None) -> int:
    if names is not None and feature in names:
        return names.index(feature)
    if names is not None and isinstance(feature, str) and feature in map(str, names):
        return list(map(str, names)).index(feature)  # as `feature_names` shows them
    if isinstance(feature, Integral) and 0 <= int(feature) < n_features:
        return int(feature)
    raise ValueError(f"{name} mentions {feature!r}, which is no name or index of the {n_features} features.")


def read_directions(given: Any, n_features: int, names: Sequence[Any] | None) -> np.ndarray:
    """1, -1 or 0 for each feature, from a dict by feature or a sequence for the first features."""
    name, directions = "monotone_constraints", np.zeros(n_features, np.int32)
    given = _parsed(name, given)
    if isinstance(given, Mapping):
        by_place = {_place_of(feature, name, n_features, names): sign for feature, sign in given.items()}
    else:
        by_place = dict(enumerate(np.ravel(() if given is None else given).tolist()))
    if len(by_place) > n_features:
        raise ValueError(f"{name} has {len(by_place)} entries, but X has {n_features} features.")
    for place, sign in by_place.items():
        if sign not in (-1, 0, 1):
            raise ValueError(f"{name} must hold only -1, 0 and 1, got {sign!r}.")
        directions[place] = sign
    return directions


def read_groups(given: Any, n_features: int, names: Sequence[Any] | None) -> np.ndarray | None:
    """Which features are in each of the groups that may interact, (n_groups, n_features); None if all may."""
    name = "interaction_constraints"
    groups = _parsed(name, given)
    if groups is None:
        return None
    sequences: Any = (list, tuple, set, range, np.ndarray)
    if not isinstance(groups, sequences) or not all(isinstance(group, sequences) for group in groups):
        raise ValueError(f"{name} must be a list of lists of features, got {given!r}.")
    members = np.zeros((len(groups), n_features), bool)
    for row, group in zip(members, groups, strict=True):
        row[[_place_of(feature, name, n_features, names) for feature in group]] = True
    return members if len(members) else None


def read_feature_weights(given: Any, n_features: int) -> np.ndarray | None:
    if given is None or np.size(given) == 0:
        return None
    weights = np.asarray(given, np.float64)
    if weights.shape != (n_features,):
        raise ValueError(f"feature_weights must have one value for each of the {n_features} features.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("feature_weights must be finite, none negative and some positive.")
    return weights
