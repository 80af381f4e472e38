"""scikit-learn's decision trees."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.data.table import Schema
from gpuboost.estimators import persistence
from gpuboost.estimators.cart_base import AveragedTrees, AveragingClassifier, AveragingRegressor
from gpuboost.model import Ensemble
from gpuboost.model.structure import TreeStructure, cost_complexity_path
from gpuboost.training.cart import read_settings
from gpuboost.training.cart.forest import grow_trees
from gpuboost.training.randomness import keys_of, read_fresh_seed

TREE_PARAMETERS_DOC = """max_depth : int, default=None
        The most splits between a root and a leaf. None is no limit.
    min_samples_split, min_samples_leaf : int or float, default=2 and 1
        The fewest rows in a node that splits, and in a leaf. A float is a share of all rows.
    min_weight_fraction_leaf : float, default=0
        The least share of the total weight in a leaf.
    max_features : int, float, "sqrt", "log2", "auto" or None
        How many features a node draws. It draws on while none of them can split it.
    max_leaf_nodes : int, default=None
        Keep this many leaves, by always taking the best split on offer.
    min_impurity_decrease : float, default=0
        The least fall in impurity of a split, weighted by the share of the total weight that reaches it.
    min_impurity_split : float, default=None
        A node of up to this impurity is a leaf.
    ccp_alpha : float, default=0
        The cost of a leaf in minimal cost-complexity pruning.
    max_bins : int or None, default=255
        Nodes of over 256 rows, in tables of over 1,024, cut only between this many bins of a feature.
        None always tries every threshold.
    random_state : int or NumPy generator, default=None
        Seeds every draw, and the choice among tied features. None takes a seed from NumPy's global state.
    n_jobs : int, default=None
        CPU threads. None and -1 are all that the process may use.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if one works, else the CPU."""


class DecisionTree(AveragedTrees):
    _family = persistence.TREE
    random_state: Any
    _structure: TreeStructure | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree on X, (n_rows, n_features), and y, (n_rows,) or (n_rows, n_targets)."""
        dataset = self._read_dataset(X, y, sample_weight, class_weight=vars(self).get("class_weight"))
        dataset = dataset.without_weightless_rows()
        settings = read_settings(vars(self), dataset.values.shape, dataset.n_targets, dataset.n_classes)
        keys = keys_of(read_fresh_seed(self.random_state), range(1))
        with self._training_backend(dataset.values) as backend:
            tree = grow_trees(backend, dataset, settings, keys)
        schema = self._schema_of(dataset.table)
        return self.holding(tree, schema, backend.name, list(dataset.classes), settings.max_features)

    def holding(
        self, tree: Ensemble, schema: Schema, device: str, classes: list[np.ndarray], max_features: int
    ) -> Self:
        """This estimator, fitted with a tree grown elsewhere. Ensembles make `estimators_` with it."""
        self._adopt(tree, schema, device, classes)
        self.max_features_, self._structure = max_features, None
        return self

    @property
    def tree_(self) -> TreeStructure:
        self._check_fitted()
        if self._structure is None:
            n_classes = [len(classes) for classes in self._classes] or [1] * self.n_outputs_
            self._structure = TreeStructure.of(self.ensemble_, n_classes)
        return self._structure

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """The number in `tree_` of each row's leaf."""
        return self._leaves(X)[:, 0]

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """A matrix, (n_rows, n_nodes), that is 1 where a row passes through a node."""
        return self.tree_.paths_to(to_host(self.apply(X)))

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """The `ccp_alphas` at which a tree fitted to these rows shrinks, and its `impurities` at each."""
        alphas, impurities = cost_complexity_path(
            clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight).ensemble_
        )
        return Bunch(ccp_alphas=alphas, impurities=impurities)


class DecisionTreeClassifier(AveragingClassifier, DecisionTree):
    __doc__ = f"""A classification tree with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss", default="gini"
    splitter : "best"
    class_weight : "balanced", dict, or a list of dicts for several targets, default=None
    monotonic_cst : sequence of -1, 0 or 1 for each feature, default=None
        The way in which the probability of the second of two classes may move with the feature.
    {TREE_PARAMETERS_DOC}
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())


class DecisionTreeRegressor(AveragingRegressor, DecisionTree):
    __doc__ = f"""A regression tree with scikit-learn's parameters and fitted attributes.

    Parameters
    ----------
    criterion : "squared_error" or "friedman_mse", default="squared_error"
    splitter : "best"
    monotonic_cst : sequence of -1, 0 or 1 for each feature, default=None
        The way in which the prediction may move with the feature.
    {TREE_PARAMETERS_DOC}
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        min_impurity_split: float | None = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        max_bins: int | None = 255,
        n_jobs: int | None = None,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())
