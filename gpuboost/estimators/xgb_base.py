"""What XGBClassifier and XGBRegressor share."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.table import Table, read_table
from gpuboost.data.targets import check_magnitudes, read_weights
from gpuboost.estimators.base import Estimator
from gpuboost.model import Ensemble
from gpuboost.training.boosting import Evaluation, boost
from gpuboost.training.dataset import Dataset
from gpuboost.training.evaluation import History, choose_metrics
from gpuboost.training.objectives import Objective
from gpuboost.training.params import check_number
from gpuboost.training.setup import BoostingParams, set_up

EvalSets = Sequence[tuple[Any, Any]] | None
LabelReader = Callable[[Any, int, str], np.ndarray]


class XGBModel(Estimator):
    """Gradient-boosted trees with XGBoost's parameters. As there, None stands for a parameter's default.

    Parameters
    ----------
    n_estimators : int, default=100
        Boosting rounds. A round grows one tree, or one per class if there are more than two.
    learning_rate : float, default=0.3
        Multiplies each leaf value.
    max_depth : int, default=6
        The most splits between a root and a leaf. 0 is no limit.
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
    colsample_bytree, colsample_bylevel, colsample_bynode : float, default=1
        The share of features drawn for a tree, from those for a level, and from those for a node.
    scale_pos_weight : float, default=1
        Multiplies the weight of the second of two classes; in regression, of rows whose label is 1.
    base_score : float or sequence of float, default=None
        The prediction before any tree: a value, a probability of the second class, or a raw score for each
        of several classes. By default it is the best constant.
    max_bin : int, default=256
        The most bins per feature, up to 65,536.
    objective : str, default=None
        "reg:squarederror", "binary:logistic", "multi:softprob" or "multi:softmax". By default y decides.
    eval_metric : str or list of str, default=None
        What to score `eval_set` by: "rmse", "mae", "logloss", "error", "mlogloss", "merror" or "auc".
        By default, the objective's loss.
    early_stopping_rounds : int, default=None
        Stop when the last metric on the last eval set has not improved for this many rounds.
    random_state : int or NumPy generator, default=None
        Seeds row and feature sampling. None is seed 0.
    n_jobs : int, default=None
        CPU threads. None and -1 are all that the process may use.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is a GPU if one works, else the CPU.

    Attributes
    ----------
    ensemble_ : gpuboost.model.Ensemble
        The trees, as NumPy arrays.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    evals_result_ : dict
        Each round's scores, by eval set and metric.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X was a data frame with text column names.
    """

    objective: str | None
    eval_metric: str | Sequence[str] | None
    early_stopping_rounds: int | None

    def __init__(
        self,
        *,
        n_estimators: int | None = 100,
        learning_rate: float | None = 0.3,
        max_depth: int | None = 6,
        min_child_weight: float | None = 1.0,
        gamma: float | None = 0.0,
        reg_lambda: float | None = 1.0,
        reg_alpha: float | None = 0.0,
        max_delta_step: float | None = 0.0,
        subsample: float | None = 1.0,
        colsample_bytree: float | None = 1.0,
        colsample_bylevel: float | None = 1.0,
        colsample_bynode: float | None = 1.0,
        scale_pos_weight: float | None = 1.0,
        base_score: float | Sequence[float] | None = None,
        max_bin: int | None = 256,
        objective: str | None = None,
        eval_metric: str | Sequence[str] | None = None,
        early_stopping_rounds: int | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = None,
        device: str | None = "auto",
    ) -> None:
        self._store_parameters(locals())

    @property
    def best_iteration(self) -> int:
        """The round, counted from 0, that scored best. Predictions use the trees up to it."""
        return self._early_stopping_result()[0]

    @property
    def best_score(self) -> float:
        return self._early_stopping_result()[1]

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each round's scores, as `{"validation_0": {"logloss": [...]}}`."""
        self._check_fitted()
        return self.evals_result_

    def _early_stopping_result(self) -> tuple[Any, Any]:
        self._check_fitted()
        if self._best is None:
            raise AttributeError("best_iteration and best_score exist only after early stopping.")
        return self._best

    def _read_eval_sets(
        self, eval_sets: EvalSets, weights: Sequence[Any] | None, table: Table, read_labels: LabelReader
    ) -> list[Dataset]:
        eval_sets = [] if eval_sets is None else list(eval_sets)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in eval_sets):
            raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)].")
        weights = [None] * len(eval_sets) if weights is None else weights
        if len(weights) != len(eval_sets):
            raise ValueError(
                f"sample_weight_eval_set has {len(weights)} entries, but eval_set has {len(eval_sets)}."
            )
        datasets = []
        for index, ((X, y), weight) in enumerate(zip(eval_sets, weights, strict=True)):
            values = read_table(X, f"X of eval_set[{index}]", self._schema_of(table)).values
            labels = read_labels(y, len(values), f"y of eval_set[{index}]")
            weight = read_weights(weight, len(values), f"sample_weight_eval_set[{index}]")
            check_magnitudes(labels, weight, f" of eval_set[{index}]")
            datasets.append(Dataset(values, labels, weight).without_weightless_rows())
        return datasets

    def _fit(
        self,
        table: Table,
        labels: np.ndarray,
        sample_weight: Any,
        objective: Objective,
        eval_sets: list[Dataset],
        verbose: bool | int | None,
    ) -> None:
        params = BoostingParams.checked(vars(self))
        if params.early_stopping_rounds and not eval_sets:
            raise ValueError(
                "early_stopping_rounds needs an eval_set: pass eval_set=[(X_valid, y_valid)] to fit."
            )
        print_every = check_number(
            "verbose",
            int(verbose) if isinstance(verbose, bool | np.bool_) else verbose or 0,
            "[0, inf)",
            Integral,
        )
        evaluation = Evaluation(
            eval_sets, choose_metrics(self.eval_metric, objective, eval_sets), print_every
        )
        setup = set_up(
            Dataset(table.values, labels, read_weights(sample_weight, len(labels))), objective, params
        )

        with self._training_backend(table.values.size * objective.n_outputs) as backend:
            ensemble, history = boost(backend, setup, evaluation)
        self._adopt(ensemble, history, objective, table, backend.name)

    def _adopt(
        self, ensemble: Ensemble, history: History, objective: Objective, table: Table, device: str
    ) -> None:
        """Become the fitted model of trees that were trained with this estimator's parameters."""
        self._mark_fitted(self._schema_of(table), device)
        self.ensemble_, self.evals_result_, self._objective = ensemble, history.scores, objective
        stops_early = self.early_stopping_rounds and ensemble.n_trees
        self._best = (history.best_round, history.best_score) if stops_early else None

    def _rounds(self, iteration_range: tuple[int, int] | None) -> range:
        n_rounds = self.ensemble_.n_rounds
        if iteration_range is not None and np.shape(iteration_range) != (2,):
            raise ValueError(f"iteration_range must be a pair (first, stop), got {iteration_range!r}.")
        if iteration_range is None or tuple(iteration_range) == (0, 0):
            return range(n_rounds if self._best is None else self.best_iteration + 1)
        first, stop = (
            check_number("iteration_range", end, f"[0, {n_rounds}]", Integral) for end in iteration_range
        )
        if 0 < stop < first:
            raise ValueError(f"iteration_range must not end before it starts, got {iteration_range!r}.")
        return range(first, stop or n_rounds)

    def _predict(
        self, X: Any, iteration_range: tuple[int, int] | None, finish: Callable[[Backend, Array], Array]
    ) -> Array:
        """`finish` applied to the raw scores of X, (n_outputs, n_rows), and returned where X is."""
        return self._from_scores(
            self._read_like_fitted(X), self.ensemble_, self._rounds(iteration_range), finish
        )
