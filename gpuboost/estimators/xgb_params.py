"""The parameters of the XGB estimators."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partialmethod
from typing import Any, ClassVar, Self, cast

import numpy as np

from gpuboost.estimators.base import Estimator
from gpuboost.native.callbacks import TrainingCallback
from gpuboost.training.xgb.param_names import OF_ESTIMATORS, canonical


class XGBParameters(Estimator):
    """Parameters
    ----------
    As in XGBoost, None stands for a parameter's default. Any other parameter of `gpuboost.train`, and any
    alias such as `eta`, may be given as a keyword too.

    n_estimators : int, default=100
        Boosting rounds. A round grows one tree for each output: one per class if there are more than two.
    learning_rate : float, default=0.3
        Multiplies each leaf value.
    max_depth, max_leaves : int, default=6 and 0
        The most splits between a root and a leaf, and the most leaves. 0 is no limit.
    grow_policy : {"depthwise", "lossguide"}, default="depthwise"
        Split the shallowest nodes first, or those that gain most.
    tree_method : {"hist", "approx", "exact"}, default="hist"
        Cut at fixed bins, at bins renewed each round, or at any value.
    max_bin : int, default=256
        The most bins per feature, up to 65,536.
    min_child_weight : float, default=1
        The least sum of hessians in a leaf.
    gamma : float, default=0
        The least gain of a split.
    reg_lambda, reg_alpha : float, default=1 and 0
        L2 and L1 penalties on leaf weights.
    max_delta_step : float, default=0
        The largest leaf weight, before the learning rate. 0 is no limit.
    subsample : float, default=1
        The chance that a tree sees a row.
    sampling_method : {"uniform", "gradient_based"}, default="uniform"
        With "gradient_based", rows with large gradients are likelier.
    colsample_bytree, colsample_bylevel, colsample_bynode : float, default=1
        The share of features drawn for a tree, from those for a level, and from those for a node.
    feature_weights : sequence of float, default=None
        Each feature's chance in those draws.
    num_parallel_tree : int, default=1
        Trees to average in each round.
    monotone_constraints : sequence, dict or str, default=None
        For each feature, 1 if predictions may only rise with it, -1 if only fall, else 0.
    interaction_constraints : sequence of sequences or str, default=None
        The sets of features that may share a path through a tree.
    max_cat_to_onehot, max_cat_threshold : int, default=2**32 - 1 and 64
        A feature with fewer categories than the first splits one against the rest. Any other splits a set
        of fewer than the second against the rest.
    booster : {"gbtree", "dart", "gblinear"}, default="gbtree"
    objective : str or function
        By default the estimator and y decide. A function takes (y, raw scores) and returns the gradient and
        the hessian. If there are weights, it must take `sample_weight` too.
    base_score : float or sequence of float, default=None
        The prediction before any tree: a value, a probability of the second class, or a raw score for each
        of several classes. By default it is the best constant.
    scale_pos_weight : float, default=1
        Multiplies the weight of the second of two classes.
    eval_metric : str, function, or list of those, default=None
        What to score `eval_set` by; by default, the objective's loss. A function takes (y, predictions).
    early_stopping_rounds : int, default=None
        Stop when the last metric on the last eval set has not improved for this many rounds.
    validation_fraction : float, default=None
        The share of the rows to hold out as a last eval set: of each class, or in ranking of the groups.
    callbacks : list of gpuboost.callback.TrainingCallback, default=None
    missing : float, default=NaN
        A number in X that means missing, as NaN always does.
    feature_types : sequence of str, default=None
        "c" for each column of categories and "q" for numbers. A data frame's own types usually tell.
    importance_type : {"gain", "weight", "cover", "total_gain", "total_cover"}, default="gain"
        What `feature_importances_` shares out. The linear booster has only "weight".
    random_state : int or NumPy generator, default=None
        Seeds all sampling. None is seed 0.
    n_jobs : int, default=None
        CPU threads. None and -1 are all that the process may use.
    device : str, default=None
        "cpu", "cuda" or "cuda:N". None or "auto" is a GPU if one works, else the CPU.
    verbosity : int, default=1
        0 silences the warnings of training.
    """

    _defaults: ClassVar[Mapping[str, Any]] = {}
    n_estimators: int | None
    objective: Any
    eval_metric: Any
    callbacks: Sequence[TrainingCallback] | None
    validation_fraction: float | None
    feature_types: Sequence[str] | None
    random_state: Any

    def __init__(
        self,
        *,
        n_estimators: int | None = None,
        learning_rate: float | None = None,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        grow_policy: str | None = None,
        tree_method: str | None = None,
        max_bin: int | None = None,
        min_child_weight: float | None = None,
        gamma: float | None = None,
        reg_lambda: float | None = None,
        reg_alpha: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        feature_weights: Sequence[float] | None = None,
        num_parallel_tree: int | None = None,
        monotone_constraints: Sequence[int] | Mapping[Any, int] | str | None = None,
        interaction_constraints: Sequence[Sequence[Any]] | str | None = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        booster: str | None = None,
        objective: str | Callable[..., Any] | None = None,
        base_score: float | Sequence[float] | None = None,
        scale_pos_weight: float | None = None,
        eval_metric: str | Callable[..., float] | Sequence[str | Callable[..., float]] | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        missing: float | None = np.nan,
        feature_types: Sequence[str] | None = None,
        importance_type: str | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        verbosity: int | None = None,
        **kwargs: Any,
    ) -> None:
        self._store_parameters({name: value for name, value in locals().items() if name != "kwargs"})
        if kwargs:
            self.kwargs = kwargs

    def __init_subclass__(cls, **options: Any) -> None:
        """Name the default objective, since XGBoost's estimators take None for squared error."""
        super().__init_subclass__(**options)
        if "_defaults" in vars(cls) and "__init__" not in vars(cls):
            cls.__init__ = partialmethod(cls.__init__, **cls._defaults).__get__(None, cls)  # type: ignore[method-assign]

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return list(_parameter_names(cast(type, cls)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep) | getattr(self, "kwargs", {})
        # XGBoost has no "auto", and here None means the same.
        return params | {"device": None} if str(params.get("device")) == "auto" else params

    def set_params(self, **params: Any) -> Self:
        names = self._get_param_names()
        if others := {name: value for name, value in params.items() if name.partition("__")[0] not in names}:
            self.kwargs = getattr(self, "kwargs", {}) | others
        return super().set_params(**{name: value for name, value in params.items() if name not in others})

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters as `train` and `cv` take them, without the number of rounds or any function."""
        params = self._settings()
        return {
            name: params[name] for name in params if name not in ("n_estimators", "early_stopping_rounds")
        }

    def get_num_boosting_rounds(self) -> int:
        return self._settings()["n_estimators"]

    def _settings(self) -> dict[str, Any]:
        """All parameters by their main names. Those that a subclass added are its own affair."""
        names = [name for name in _parameter_names(XGBParameters) if name not in OF_ESTIMATORS]
        given = {name: getattr(self, name) for name in names} | getattr(self, "kwargs", {})
        given |= {
            "objective": None if callable(self.objective) else self.objective,
            "eval_metric": [each for each in _as_list(self.eval_metric) if not callable(each)] or None,
            "device": None if self.device == "auto" else self.device,
        }
        return {"n_estimators": 100, **self._defaults, **canonical(given)}


def functions_in(metrics: Any) -> list[Callable[..., Any]]:
    return [each for each in _as_list(metrics) if callable(each)]


def _as_list(metrics: Any) -> list[Any]:
    return list(metrics) if isinstance(metrics, list | tuple) else [metrics] * (metrics is not None)


@cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    """Those of a class's `__init__`, and of its parents' as far as it passes keywords on."""
    names: set[str] = set()
    for parent in kind.__mro__:
        if "__init__" in vars(parent):
            _, *parameters = inspect.signature(vars(parent)["__init__"]).parameters.values()
            names |= {each.name for each in parameters if each.kind != each.VAR_KEYWORD}
            if parent is XGBParameters or all(each.kind != each.VAR_KEYWORD for each in parameters):
                break
    return tuple(sorted(names))
