"""scikit-learn's random forests."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.metrics import r2_score

from gpuboost.backends import open_backend
from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.data.dataset import Dataset
from gpuboost.data.new_categories import extended_by_input
from gpuboost.data.table import Schema, Table
from gpuboost.estimators import persistence
from gpuboost.estimators.base import HasMembers
from gpuboost.estimators.cart_base import AveragedTrees, AveragingClassifier, AveragingRegressor
from gpuboost.estimators.tree import (
    TREE_PARAMETERS_DOC,
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
)
from gpuboost.model import Ensemble
from gpuboost.model.structure import padded_by_target
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.forest import Bootstrap, grow_trees, out_of_bag_means
from gpuboost.training.params import check_flag, check_number, check_tree_count
from gpuboost.training.progress import progress_bar
from gpuboost.training.randomness import keys_of, read_fresh_seed
from gpuboost.warnings import warn_caller

_FOREST_PARAMETERS_DOC = f"""n_estimators : int, default=100
    bootstrap : bool, default=True
        Grow each tree on rows drawn with replacement. A row's weight is then its chance of being drawn.
    max_samples : int or float, default=None
        The number of draws, or their share of the total weight. None is one for each row.
    oob_score : bool or callable, default=False
        Predict each training row by the trees that did not draw it, and score that: by accuracy or R², or by
        `oob_score(y_true, y_pred)`.
    warm_start : bool, default=False
        Keep the trees of the last fit, and add more up to `n_estimators`.
    verbose : bool or int, default=0
        Show a progress bar.
    monotonic_cst : sequence of -1, 0 or 1 for each feature, default=None
    {TREE_PARAMETERS_DOC}"""


class RandomForest(HasMembers, AveragedTrees):
    _family = persistence.FOREST
    _tree_type: ClassVar[type[DecisionTree]]
    _out_of_bag_name: ClassVar[str]
    n_estimators: int
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[[Any, Any], float]
    warm_start: bool
    verbose: int
    random_state: Any
    _keys: np.ndarray
    _members: list[DecisionTree] | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on X, (n_rows, n_features), and y, (n_rows,) or (n_rows, n_targets)."""
        class_weight = vars(self).get("class_weight")
        balances_samples = isinstance(class_weight, str) and class_weight == "balanced_subsample"
        if balances_samples:
            class_weight = None if self.bootstrap else "balanced"
        is_resumed = check_flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        schema = extended_by_input(self._schema, X) if is_resumed else None
        whole = self._read_dataset(
            X, y, sample_weight, schema=schema, class_weight=class_weight, balances_weights=True
        )
        earlier = self._trees_to_keep(whole) if is_resumed else None
        if schema and schema.categories and self.oob_score and not hasattr(self, "oob_score_"):
            _check_unranked(self._schema, self._read_dataset(X, y, sample_weight).table)
        dataset = whole.without_weightless_rows()
        settings = read_settings(vars(self), dataset.values.shape, dataset.n_targets, dataset.n_classes)
        bootstrap = self._read_bootstrap(whole, balances_samples)

        n_earlier = earlier.n_trees if earlier else 0
        n_trees = check_number("n_estimators", self.n_estimators, f"[{max(n_earlier, 1)}, inf)", Integral)
        check_tree_count("n_estimators", n_trees)
        keys = keys_of(read_fresh_seed(self.random_state), range(n_earlier, n_trees))
        parts, all_keys = ([earlier], np.append(self._keys, keys)) if earlier else ([], keys)
        with (
            self._training_backend(dataset.values, n_trees) as backend,
            progress_bar(len(keys), "tree", self.verbose) as advance,
        ):
            if len(keys):
                parts.append(grow_trees(backend, dataset, settings, keys, bootstrap, advance))
            else:
                warn_caller("warm_start adds no trees unless n_estimators is raised.")
            trees, out_of_bag = Ensemble.joined(parts), {}
            if bootstrap and self.oob_score:
                means = out_of_bag_means(backend, whole.values, trees, all_keys, bootstrap)
                out_of_bag = self._score_out_of_bag(means, whole)

        self._adopt(trees, schema or self._schema_of(whole.table), backend.name, list(whole.classes))
        self._keys, self._bootstrap, self._n_rows = all_keys, bootstrap, len(whole)
        self._max_features, self._members = settings.max_features, None
        for name in ("oob_score_", self._out_of_bag_name):
            self.__dict__.pop(name, None)
        self.__dict__.update(out_of_bag)
        return self

    @property
    def estimator_(self) -> DecisionTree:
        """An unfitted tree with the forest's parameters."""
        self._check_fitted()
        shared = (vars(self).keys() & self._tree_type._get_param_names()) - {"class_weight", "random_state"}
        return self._tree_type(**{name: getattr(self, name) for name in shared})

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The trees, as views of the forest's arrays. As in scikit-learn, their classes are indices."""
        self._check_fitted()
        if self._members is None:
            indices = [np.arange(len(classes), dtype=float) for classes in self._classes]
            self._members = [
                self.estimator_.holding(
                    self.ensemble_.trees(i, i + 1), self._schema, self.device_, indices, self._max_features
                )
                for i in range(self.ensemble_.n_trees)
            ]
        return self._members

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, in ascending order and with repeats."""
        self._check_fitted()
        if self._bootstrap is None:
            return [np.arange(self._n_rows) for _ in self._keys]
        with open_backend("cpu", self._checked_n_jobs(), self._n_rows) as backend:
            count_draws = self._bootstrap.counter(backend)
            return [self._bootstrap.rows().repeat(count_draws(key)[0]) for key in self._keys[:, None]]

    def apply(self, X: Any) -> Array:
        """The number of each row's leaf in each tree, (n_rows, n_estimators)."""
        return self._leaves(X)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, np.ndarray]:
        """A matrix that is 1 where a row passes through a node, and the first column of each tree in it."""
        pairs = zip(self.estimators_, to_host(self.apply(X)).T, strict=True)
        paths = sparse.hstack([member.tree_.paths_to(leaves) for member, leaves in pairs], "csr")
        return paths, self.ensemble_.tree_starts.copy()

    def _trees_to_keep(self, dataset: Dataset) -> Ensemble:
        classes = [[each.tolist() for each in of_fit] for of_fit in (self._classes, dataset.classes)]
        if classes[0] != classes[1] or self.n_outputs_ != dataset.n_targets:
            raise ValueError("warm_start needs the same targets and classes in y as the last fit had.")
        if self.oob_score and len(dataset) != self._n_rows:
            raise ValueError("warm_start with oob_score needs the same rows as the last fit had.")
        return self.ensemble_

    def _read_bootstrap(self, dataset: Dataset, balances_classes: bool) -> Bootstrap | None:
        if not callable(self.oob_score):
            check_flag("oob_score", self.oob_score)
        if not check_flag("bootstrap", self.bootstrap):
            if self.max_samples is not None or self.oob_score:
                raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True.")
            return None
        weights = dataset.weights
        n_rows = len(dataset) if weights is None else int(np.count_nonzero(weights))
        if self.max_samples is None:
            n_draws = n_rows
        elif isinstance(self.max_samples, Integral):
            n_draws = self.max_samples
        else:
            total = n_rows if weights is None else math.fsum(weights)
            n_draws = max(1, int(check_number("max_samples", self.max_samples, "(0, inf)") * total))
            if n_draws < min(10, self.max_samples * n_rows / 2):
                warn_caller(
                    f"max_samples={self.max_samples} of a total weight of {total:.3g} is only {n_draws} "
                    "draw(s). Pass a number of draws instead."
                )
        n_draws = check_number("The number of draws from max_samples", n_draws, "[1, 2147483647]", Integral)
        return Bootstrap(n_draws, n_rows, weights, balances_classes)

    def _score_out_of_bag(self, means: np.ndarray, dataset: Dataset) -> dict[str, Any]:
        """The fitted attributes. A row that every tree drew has NaN means, and is left out of the score."""
        has_mean, labels = ~np.isnan(means[:, 0]), dataset.labels
        if not has_mean.all():
            warn_caller(
                f"{(~has_mean).sum()} row(s) were drawn by every tree and have no out-of-bag prediction. "
                "Raise n_estimators."
            )
        predictions, score = means, r2_score
        if dataset.classes:
            means = padded_by_target(means, dataset.n_classes).transpose(0, 2, 1)
            predictions, score = means.argmax(axis=1), _share_of_exact_rows
        if labels.shape[1] == 1:
            means, labels, predictions = means[..., 0], labels[:, 0], predictions[:, 0]
        score = self.oob_score if callable(self.oob_score) else score
        found = score(labels[has_mean], predictions[has_mean]) if has_mean.any() else np.nan
        return {"oob_score_": found, self._out_of_bag_name: means}


def _check_unranked(schema: Schema, unranked: Table) -> None:
    """Refuse categories that an earlier fit put in the order of their labels."""
    orders = [each.tolist() for each in unranked.categories.values()]
    for index, fitted in schema.categories.items():
        if fitted.tolist() not in [*orders, sorted(fitted.tolist())]:
            name = schema.feature_names[index] if schema.feature_names else index
            raise ValueError(
                f"The last fit ordered the categories of column {name!r} by all rows' labels, so no row is "
                "out of the bag. Set oob_score from the first fit on."
            )


def _share_of_exact_rows(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float((labels == predictions).reshape(len(labels), -1).all(axis=1).mean())


class RandomForestClassifier(AveragingClassifier, RandomForest):
    __doc__ = f"""A forest of classification trees with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
    class_weight : "balanced", "balanced_subsample", dict or list of dicts, default=None
    {_FOREST_PARAMETERS_DOC}
    """

    _tree_type, _out_of_bag_name = DecisionTreeClassifier, "oob_decision_function_"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())


class RandomForestRegressor(AveragingRegressor, RandomForest):
    __doc__ = f"""A forest of regression trees with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    criterion : "squared_error" or "friedman_mse", default="squared_error"
    {_FOREST_PARAMETERS_DOC}
    """

    _tree_type, _out_of_bag_name = DecisionTreeRegressor, "oob_prediction_"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())
