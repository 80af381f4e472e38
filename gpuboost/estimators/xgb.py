"""XGBoost's scikit-learn estimators."""

from collections.abc import Sequence
from typing import Any, Self

from gpuboost.backends import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.table import read_table
from gpuboost.data.targets import read_classes, read_known_classes, read_numbers
from gpuboost.estimators.base import Classifier, Regressor, labels_of
from gpuboost.estimators.xgb_base import EvalSets, XGBModel
from gpuboost.training.objectives import choose_objective


def _margins(backend: Backend, scores: Array) -> Array:
    return scores[0] if len(scores) == 1 else scores.T


def likeliest_codes(scores: Array) -> Array:
    """Each row's index in `classes_`, from raw scores, (n_outputs, n_rows)."""
    return (scores[0] > 0).astype("int64") if len(scores) == 1 else scores.argmax(axis=0)


class XGBClassifier(Classifier, XGBModel):
    __doc__ = f"""A classifier for two or more classes, whose labels may be of any type.

    {XGBModel.__doc__}classes_ : ndarray
        The sorted labels.
    n_classes_ : int
    """

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: EvalSets = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
    ) -> Self:
        """Train on X, (n_rows, n_features), and labels y.

        `eval_set` is a list of (X, y) pairs to score after each round. Their scores are printed every
        `verbose` rounds.
        """
        table = read_table(X)
        classes, codes = read_classes(y, len(table.values))
        eval_sets = self._read_eval_sets(
            eval_set,
            sample_weight_eval_set,
            table,
            lambda labels, n_rows, name: read_known_classes(labels, n_rows, classes, name),
        )
        self._fit(table, codes, sample_weight, choose_objective(vars(self), len(classes)), eval_sets, verbose)
        self.classes_, self.n_classes_ = classes, len(classes)
        return self

    def predict_proba(self, X: Any, *, iteration_range: tuple[int, int] | None = None) -> Array:
        """Probabilities in the order of `classes_`, from the rounds in `iteration_range`."""
        self._check_fitted()
        return self._predict(X, iteration_range, self._objective.class_probabilities)

    def predict(
        self, X: Any, *, output_margin: bool = False, iteration_range: tuple[int, int] | None = None
    ) -> Array:
        """The likeliest label of each row, or with `output_margin` its raw scores."""
        return self._predict(X, iteration_range, _margins if output_margin else self._likeliest)

    def _likeliest(self, backend: Backend, scores: Array) -> Array:
        return labels_of(likeliest_codes(scores), self.classes_, backend)


class XGBRegressor(Regressor, XGBModel):
    __doc__ = f"""A regressor that minimises squared error.

    {XGBModel.__doc__}"""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        eval_set: EvalSets = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
    ) -> Self:
        """Train on X, (n_rows, n_features), and values y. The other arguments are as for XGBClassifier."""
        table = read_table(X)
        labels = read_numbers(y, len(table.values))
        eval_sets = self._read_eval_sets(eval_set, sample_weight_eval_set, table, read_numbers)
        self._fit(table, labels, sample_weight, choose_objective(vars(self), None), eval_sets, verbose)
        return self

    def predict(
        self, X: Any, *, output_margin: bool = False, iteration_range: tuple[int, int] | None = None
    ) -> Array:
        """The value of each row, from the rounds in `iteration_range`."""
        self._check_fitted()
        return self._predict(X, iteration_range, _margins if output_margin else self._objective.predictions)
