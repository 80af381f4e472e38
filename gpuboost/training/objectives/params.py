"""The parameters that objectives and metrics read."""

from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.training.params import Checked, check_flag, check_number, choice, number


def _check_quantiles(name: str, value: Any) -> tuple[float, ...]:
    levels = tuple(check_number(name, level, "[0, 1]") for level in (value if np.ndim(value) else [value]))
    if not levels or list(levels) != sorted(levels):
        raise ValueError(f"{name} must be one or more numbers in increasing order, got {value!r}.")
    return levels


def _check_switch(name: str, value: Any) -> bool:
    return check_flag(name, bool(value) if isinstance(value, Integral) and value in (0, 1) else value)


def _switch(default: bool) -> Any:
    return field(default=default, metadata={"check": _check_switch})


@dataclass(frozen=True)
class ObjectiveParams(Checked):
    objective: str = "reg:squarederror"
    num_class: int = number(0, "[0, 2147483647]", Integral)
    scale_pos_weight: float = number(1.0, "(0, inf)")
    huber_slope: float = number(1.0, "[1e-12, 1e30]")
    quantile_alpha: tuple[float, ...] = field(default=(), metadata={"check": _check_quantiles})
    tweedie_variance_power: float = number(1.5, "[1, 2)")
    lambdarank_pair_method: str = choice("topk", "mean")
    lambdarank_num_pair_per_sample: int = number(0, "[1, 2147483647]", Integral)  # 0: the method's default
    lambdarank_normalization: bool = _switch(True)
    lambdarank_score_normalization: bool = _switch(True)
    lambdarank_unbiased: bool = _switch(False)
    ndcg_exp_gain: bool = _switch(True)
    random_state: Any = None

    def quantiles(self, user: str) -> tuple[float, ...]:
        if not self.quantile_alpha:
            raise ValueError(f"{user} needs quantile_alpha, such as 0.9 or [0.1, 0.5, 0.9].")
        return self.quantile_alpha


OBJECTIVE_PARAMETERS = tuple(spec.name for spec in fields(ObjectiveParams))
