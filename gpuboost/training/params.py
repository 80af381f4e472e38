"""The parameters of boosting, with XGBoost's names and defaults, and their checks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from gpuboost.backends.layout import Rules
from gpuboost.training.randomness import read_seed

UNLIMITED_DEPTH = 2**30


def _number(default: float | None, interval: str, kind: type = Real) -> Any:
    return field(default=default, metadata={"interval": interval, "kind": kind})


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


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


@dataclass(frozen=True)
class BoostingParams:
    n_estimators: int = _number(100, "[0, 2147483647]", Integral)
    learning_rate: float = _number(0.3, "[0, 1e100]")
    max_depth: int = _number(6, "[0, inf)", Integral)
    min_child_weight: float = _number(1.0, "[0, inf)")
    gamma: float = _number(0.0, "[0, inf]")
    reg_lambda: float = _number(1.0, "[0, 1e100]")
    reg_alpha: float = _number(0.0, "[0, inf)")
    max_delta_step: float = _number(0.0, "[0, inf]")
    subsample: float = _number(1.0, "(0, 1]")
    colsample_bytree: float = _number(1.0, "(0, 1]")
    colsample_bylevel: float = _number(1.0, "(0, 1]")
    colsample_bynode: float = _number(1.0, "(0, 1]")
    scale_pos_weight: float = _number(1.0, "(0, inf)")
    max_bin: int = _number(256, "[2, 65536]", Integral)
    early_stopping_rounds: int = _number(0, "[0, inf)", Integral)
    base_score: Any = None  # checked by the objective
    random_state: Any = None

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The entries of `given` that are boosting parameters. As in XGBoost, None means the default."""
        return cls(
            **{
                spec.name: check_number(spec.name, value, **spec.metadata) if spec.metadata else value
                for spec in fields(cls)
                if (value := given.get(spec.name)) is not None
            }
        )

    def rules(self, n_features: int, noise_gain: float, finest_shift: int) -> Rules:
        per_tree = _share(self.colsample_bytree, n_features)
        per_level = _share(self.colsample_bylevel, per_tree)
        return Rules(
            seed=read_seed(self.random_state),
            max_depth=min(self.max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH),
            learning_rate=self.learning_rate,
            reg_lambda=self.reg_lambda,
            reg_alpha=self.reg_alpha,
            max_step=self.max_delta_step or math.inf,
            min_child_weight=self.min_child_weight,
            gamma=self.gamma,
            noise_gain=noise_gain,
            finest_shift=finest_shift,
            row_threshold=math.ceil(self.subsample * 2**32),
            features_per_tree=per_tree,
            features_per_level=per_level,
            features_per_node=_share(self.colsample_bynode, per_level),
        )


def _share(fraction: float, n: int) -> int:
    return max(1, int(fraction * n + 1e-9))  # 0.29 * 100 is a hair below 29
