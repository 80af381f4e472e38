"""XGBoost's scikit-learn estimator for ranking."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw

from gpuboost import prediction
from gpuboost.data.reading import read_dataset
from gpuboost.data.table import Table
from gpuboost.estimators.xgb_base import XGBModel
from gpuboost.estimators.xgb_fit import Arguments, EvalPairs, Verbose, as_metric, read_eval_sets
from gpuboost.estimators.xgb_params import functions_in
from gpuboost.native.matrix import DMatrix
from gpuboost.training.xgb.trainer import Trainer


class XGBRanker(XGBModel):
    __doc__ = f"""Learns to order the rows of each query. The default objective is "rank:ndcg".

    A column of a data frame that is called "qid" names each row's query, and is not a feature.

    {XGBModel.__doc__}"""

    _defaults = {"objective": "rank:ndcg"}  # noqa: RUF012

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        eval_set: EvalPairs = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: Verbose = "scores",
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        **for_this_fit: Any,
    ) -> Self:
        """Train on X and the relevance y. A query's rows must be next to each other.

        `group` is each query's number of rows, or else `qid` is each row's query. A weight belongs to a
        query. The other arguments are as for XGBRegressor.
        """
        if isinstance(self.objective, str) and not self.objective.startswith("rank:"):
            raise ValueError(
                f"XGBRanker needs an objective that begins with 'rank:', got {self.objective!r}."
            )
        lists = {
            "sample_weight_eval_set": sample_weight_eval_set,
            "base_margin_eval_set": base_margin_eval_set,
            "eval_group": eval_group,
            "eval_qid": eval_qid,
        }
        eval_sets = [
            _with_queries(rows, "eval_group or eval_qid") for rows in read_eval_sets(eval_set, lists)
        ]
        given = _with_queries((X, y, sample_weight, base_margin, group, qid), "group or qid")
        return self._fit(given, eval_sets, verbose, xgb_model, for_this_fit)

    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """The last `eval_metric`, by default the objective's own."""
        given, model = _with_queries((X, y, None, None, group, qid), "group or qid"), self._model
        evals = [(DMatrix.of(read_dataset(*given, schema=model.schema)), "X")]
        n_rounds = len(self._rounds(None)) // model.num_parallel_tree
        trainer = Trainer(model if n_rounds >= model.n_rounds else model.of_rounds(range(n_rounds)))
        custom = as_metric(functions_in(self.eval_metric))
        return trainer.evaluate(evals, custom, output_margin=True, backend_for=prediction.backend_for)[-1][2]

    def _read(self, X: Any, validate_features: bool = True) -> Table:
        return super()._read(_without_queries(X)[0], validate_features)


def _without_queries(X: Any) -> tuple[Any, Any]:
    if not nw.dependencies.is_into_dataframe(X) or "qid" not in (frame := nw.from_native(X)).columns:
        return X, None
    return frame.drop("qid").to_native(), frame["qid"].to_numpy()


def _with_queries(given: Arguments, names: str) -> Arguments:
    (X, column), (*others, group, qid) = _without_queries(given[0]), given[1:]
    if sum(each is not None for each in (column, qid, group)) != 1:
        raise ValueError(f"Ranking needs the queries, given once: as {names}, or as a column called 'qid'.")
    return given if column is None else (X, *others, group, column)
