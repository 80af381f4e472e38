"""Checking parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

UNLIMITED_DEPTH = 2**30
MAX_TREES = 1_000_000  # for each output, unless training may stop sooner


def check_number(name: str, value: Any, interval: str, kind: type = Real) -> Any:
    """`value` as an int or a float, if it is of that `kind` and within an `interval` such as "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))
    number: Any = value
    if not (
        isinstance(value, kind)
        and not isinstance(value, bool)
        and (low <= number if interval[0] == "[" else low < number)
        and (number <= high if interval[-1] == "]" else number < high)
    ):
        raise ValueError(
            f"{name} must be {'an integer' if kind is Integral else 'a number'} in {interval}, got {value!r}."
        )
    return int(number) if kind is Integral else float(number)


def check_tree_count(name: str, n_trees: int) -> int:
    if n_trees > MAX_TREES:
        raise ValueError(f"{name} asks for {n_trees:,} trees; the limit is {MAX_TREES:,}. Lower it.")
    return n_trees


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}.")
    return value


def check_name(kind: str, name: Any, known: Sequence[str], not_built: Sequence[str]) -> None:
    """Refuse a name that is not `known`: as XGBoost's own if it is `not_built`, else with a suggestion."""
    if name in not_built:
        raise ValueError(f"XGBoost's {kind} {name!r} is not supported by gpuboost.")
    if name not in known:
        nearest = get_close_matches(str(name), known, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Use one of {list(known)}."
        raise ValueError(f"Unknown {kind} {name!r}. {hint}")


def type_name(value: Any) -> str:
    """With its module, since XGBoost's and scikit-learn's classes have the same names as gpuboost's."""
    return f"{type(value).__module__}.{type(value).__name__}"


def number(default: float | None, interval: str, kind: type = Real) -> Any:
    """A field of a `Checked` class."""
    return field(default=default, metadata={"check": partial(check_number, interval=interval, kind=kind)})


def choice(*choices: str) -> Any:
    """A field of a `Checked` class, whose default is the first choice."""
    return field(default=choices[0], metadata={"check": partial(check_choice, choices=choices)})


@dataclass(frozen=True)
class Checked:
    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The entries of `given` that are fields of this class. As in XGBoost, None means the default."""
        return cls(
            **{
                spec.name: spec.metadata["check"](spec.name, value) if spec.metadata else value
                for spec in fields(cls)
                if (value := given.get(spec.name)) is not None
            }
        )
