"""The parameters of XGBoost's boosters, with its names and defaults, and their checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from gpuboost.backends.layout import EVERY_ROW, NONZERO_ROWS, GrowParams
from gpuboost.training.params import MAX_TREES, UNLIMITED_DEPTH, Checked, choice, number
from gpuboost.training.randomness import read_seed


@dataclass(frozen=True)
class TreeParams(Checked):
    learning_rate: float = number(0.3, "[0, 1e100]")
    max_depth: int = number(6, "[0, inf)", Integral)
    max_leaves: int = number(0, "[0, 1073741824]", Integral)
    grow_policy: str = choice("depthwise", "lossguide")
    tree_method: str = choice("auto", "hist", "approx", "exact")
    max_bin: int = number(256, "[2, 65536]", Integral)
    min_child_weight: float = number(1.0, "[0, inf)")
    gamma: float = number(0.0, "[0, inf]")
    reg_lambda: float = number(1.0, "[0, 1e100]")
    reg_alpha: float = number(0.0, "[0, inf)")
    max_delta_step: float = number(0.0, "[0, inf]")
    subsample: float = number(1.0, "(0, 1]")
    sampling_method: str = choice("uniform", "gradient_based")
    colsample_bytree: float = number(1.0, "(0, 1]")
    colsample_bylevel: float = number(1.0, "(0, 1]")
    colsample_bynode: float = number(1.0, "(0, 1]")
    num_parallel_tree: int = number(1, f"[1, {MAX_TREES}]", Integral)
    max_cat_to_onehot: int = number(2**32 - 1, "[1, inf)", Integral)
    max_cat_threshold: int = number(64, "[1, inf)", Integral)
    monotone_constraints: Any = None  # these three are checked against the features
    interaction_constraints: Any = None
    feature_weights: Sequence[float] | None = None
    random_state: Any = None

    @property
    def samples_by_gradient(self) -> bool:
        return self.sampling_method == "gradient_based" and self.subsample < 1

    def count_drawn_features(self, n_features: int) -> tuple[int, int, int]:
        """For a tree, for a level and for a node."""
        per_tree = _share(self.colsample_bytree, n_features)
        per_level = _share(self.colsample_bylevel, per_tree)
        return per_tree, per_level, _share(self.colsample_bynode, per_level)

    def grow_params(self, n_drawn: tuple[int, int, int], noise_gain: float, finest_shift: int) -> GrowParams:
        # As in XGBoost, the exact method grows past a weak split and prunes afterwards.
        prunes = self.tree_method == "exact"
        deepest = max(self.max_leaves - 1, 1) if self.max_leaves else UNLIMITED_DEPTH
        return GrowParams(
            seed=read_seed(self.random_state),
            max_depth=min(self.max_depth or deepest, deepest),
            learning_rate=self.learning_rate,
            reg_lambda=self.reg_lambda,
            reg_alpha=self.reg_alpha,
            max_step=self.max_delta_step or math.inf,
            min_child_weight=self.min_child_weight,
            gamma=0.0 if prunes else self.gamma,
            noise_gain=noise_gain,
            finest_shift=finest_shift,
            row_threshold=NONZERO_ROWS if self.samples_by_gradient else math.ceil(self.subsample * EVERY_ROW),
            features_per_tree=n_drawn[0],
            features_per_level=n_drawn[1],
            features_per_node=n_drawn[2],
            max_leaves=self.max_leaves,
            is_best_first=self.grow_policy == "lossguide",
            prune_gain=self.gamma if prunes else 0.0,
            max_cat_to_onehot=min(self.max_cat_to_onehot, 2**30),
            max_cat_threshold=min(self.max_cat_threshold, 2**30),
        )


@dataclass(frozen=True)
class DartParams(Checked):
    rate_drop: float = number(0.0, "[0, 1]")
    skip_drop: float = number(0.0, "[0, 1]")
    one_drop: int = number(0, "[0, 1]", Integral)
    sample_type: str = choice("uniform", "weighted")
    normalize_type: str = choice("tree", "forest")


@dataclass(frozen=True)
class LinearParams(Checked):
    feature_selector: str = choice("cyclic", "shuffle", "random", "thrifty", "greedy")
    top_k: int = number(0, "[0, inf)", Integral)
    tolerance: float = number(0.0, "[0, inf)")


@dataclass(frozen=True)
class BoostingParams(TreeParams, DartParams, LinearParams):
    booster: str = choice("gbtree", "dart", "gblinear")
    base_score: Any = None  # checked by the objective

    @property
    def drops_trees(self) -> bool:
        """As in XGBoost 3.5, "gbtree" and "dart" are one booster, and these parameters tell them apart."""
        return self.booster != "gblinear" and bool(self.rate_drop or self.one_drop)

    def check_pageable(self) -> None:
        """Refuse what reads the values of a table, or all of its rows at once, in every round."""
        obstacles = {
            "booster='gblinear'": self.booster == "gblinear",
            "dart's rate_drop or one_drop": self.drops_trees,
            f"tree_method={self.tree_method!r}": self.tree_method in ("exact", "approx"),
        }
        for obstacle, applies in obstacles.items():
            if applies:
                raise ValueError(f"Training in batches or on Dask does not work with {obstacle}.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """As `checked`, with the defaults that depend on the booster."""
        defaults = {"learning_rate": 0.5, "reg_lambda": 0.0} if given.get("booster") == "gblinear" else {}
        return cls.checked({**defaults, **given})


def _share(fraction: float, n: int) -> int:
    return max(1, int(fraction * n + 1e-9))  # 0.29 * 100 is a hair below 29
