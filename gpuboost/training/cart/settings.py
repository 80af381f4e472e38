"""What a CART tree is asked to do: scikit-learn's parameters, checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cart_trees import Pruning
from gpuboost.backends.exact import MAX_VALUES, Impurity
from gpuboost.backends.layout import Array
from gpuboost.training.params import UNLIMITED_DEPTH, check_choice, check_number

_CLASS_CRITERIA = {"gini": Impurity.GINI, "entropy": Impurity.ENTROPY, "log_loss": Impurity.ENTROPY}
# Friedman's score ranks the splits of a node as squared error does.
_VALUE_CRITERIA = dict.fromkeys(["squared_error", "friedman_mse", "mse"], Impurity.VARIANCE)


class Labels(NamedTuple):
    """Arrays of the backend."""

    values: Array  # (n_rows, n_targets) float64; a class is its place among those of all targets
    centre: Array  # (1,) float64: a typical value of a regression target, from which histograms measure it


@dataclass(frozen=True)
class TreeSettings:
    """The parameters of a tree, with fractions turned into counts."""

    impurity: Impurity
    n_targets: int
    n_classes: tuple[int, ...]  # of each target; empty for regression
    max_features: int
    max_depth: int = UNLIMITED_DEPTH
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    monotonic_cst: np.ndarray | None = None  # for one target of at most two classes
    max_bins: int | None = 255
    min_impurity_decrease: float = 0.0
    min_impurity_split: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    counts_draws: bool = False  # weights count `n_rows` draws, and a row that was drawn twice counts as two

    @property
    def is_binary_gini(self) -> bool:
        """The Gini impurity of two classes is twice the variance of the class, which is one sum fewer."""
        return self.impurity == Impurity.GINI and self.n_classes == (2,)

    def pruning(self, has_hist_levels: bool) -> Pruning:
        return Pruning(
            impurity_factor=2.0 if self.is_binary_gini else 1.0,
            # Rounding in a histogram can show a gain in a pure node.
            pure_impurity=float(self.min_impurity_split or (0.0 if has_hist_levels else -1.0)),
            min_decrease=float(self.min_impurity_decrease),
            min_split_draws=int(self.min_samples_split) if self.counts_draws else 0,
            max_leaves=min(int(self.max_leaf_nodes or 0), 2**31 - 1),
            leaf_cost=float(self.ccp_alpha),
            adds_complement=self.n_classes == (2,)
            and (self.is_binary_gini or self.monotonic_cst is not None),
        )


def read_settings(
    params: Mapping[str, Any], shape: tuple[int, int], n_targets: int, n_classes: tuple[int, ...]
) -> TreeSettings:
    """Check an estimator's parameters for a table of `shape`. Any that it lacks keep their defaults."""
    n_rows, n_features = shape

    def number(name: str, default: Any, interval: str, kind: type = Real) -> Any:
        value = params.get(name, default)
        return None if value is None and default is None else check_number(name, value, interval, kind)

    def rows(name: str, least: int, fractions: str) -> int:
        if isinstance(params.get(name, least), Integral):
            return min(number(name, least, f"[{least}, inf)", Integral), n_rows + 1)
        return max(least, math.ceil(number(name, least, fractions) * n_rows))

    criteria = _CLASS_CRITERIA if n_classes else _VALUE_CRITERIA
    criterion = check_choice("criterion", params.get("criterion", next(iter(criteria))), list(criteria))
    if params.get("splitter", "best") != "best":
        raise ValueError(f"splitter must be 'best', got {params['splitter']!r}.")
    if (n_values := sum(n_classes) or n_targets) > MAX_VALUES:
        raise ValueError(
            f"y has {n_values:,} {'classes' if n_classes else 'targets'}; the limit is {MAX_VALUES:,}."
        )

    max_leaf_nodes = number("max_leaf_nodes", None, "[2, inf)", Integral)
    max_depth = number("max_depth", None, "[1, inf)", Integral) or UNLIMITED_DEPTH
    return TreeSettings(
        impurity=criteria[criterion],
        n_targets=n_targets,
        n_classes=n_classes,
        max_features=_count_features(params.get("max_features"), n_features, bool(n_classes)),
        max_depth=min(max_depth, UNLIMITED_DEPTH, (max_leaf_nodes or UNLIMITED_DEPTH + 1) - 1),
        min_samples_split=rows("min_samples_split", 2, "(0, 1]"),
        min_samples_leaf=rows("min_samples_leaf", 1, "(0, 1)"),
        min_weight_fraction_leaf=number("min_weight_fraction_leaf", 0.0, "[0, 0.5]"),
        monotonic_cst=_read_directions(params.get("monotonic_cst"), n_features, n_targets, n_classes),
        max_bins=None
        if params.get("max_bins", 255) is None
        else number("max_bins", 255, "[2, 65535]", Integral),
        min_impurity_decrease=number("min_impurity_decrease", 0.0, "[0, inf)"),
        min_impurity_split=number("min_impurity_split", None, "[0, inf)") or 0.0,
        max_leaf_nodes=max_leaf_nodes,
        ccp_alpha=number("ccp_alpha", 0.0, "[0, inf)"),
    )


def _count_features(max_features: Any, n_features: int, is_classifier: bool) -> int:
    if isinstance(max_features, Integral):
        return min(check_number("max_features", max_features, "[1, inf)", Integral), n_features)
    if isinstance(max_features, Real):
        return max(1, int(check_number("max_features", max_features, "(0, 1]") * n_features))
    counts = {None: n_features, "sqrt": math.isqrt(n_features), "log2": max(1, n_features.bit_length() - 1)}
    counts["auto"] = counts["sqrt" if is_classifier else None]  # as scikit-learn had it before 1.3
    if max_features not in list(counts):
        raise ValueError(
            f"max_features must be a count, a fraction or one of {list(counts)}, got {max_features!r}."
        )
    return counts[max_features]


def _read_directions(
    given: Any, n_features: int, n_targets: int, n_classes: tuple[int, ...]
) -> np.ndarray | None:
    if given is None:
        return None
    directions = np.asarray(given)
    if directions.shape != (n_features,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must hold -1, 0 or 1 for each of the {n_features} features, got {given!r}."
        )
    if n_targets > 1 or sum(n_classes) > 2:
        raise ValueError("monotonic_cst needs a single target, with at most two classes.")
    return directions if directions.any() else None
