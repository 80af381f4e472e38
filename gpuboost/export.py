"""A model of any family in another library's form: XGBoost's Booster, ONNX, or shap's Explanation."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost.data.table import read_table
from gpuboost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.cart_base import AveragedTrees
from gpuboost.estimators.clustered import ClusteredXGBClassifier
from gpuboost.estimators.gradient_boosting import GradientBoostingClassifier
from gpuboost.estimators.xgb_base import XGBModel
from gpuboost.inspection.contributions import contributions, explanation_fields
from gpuboost.io.files import AnyPath, write_file
from gpuboost.io.thresholds import sides_of_zero
from gpuboost.model import LEAF, Ensemble
from gpuboost.native.booster import Booster
from gpuboost.native.matrix import DMatrix
from gpuboost.prediction import whole_shares
from gpuboost.training.params import check_choice, type_name
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.warnings import warn_caller


def to_booster(model: Any) -> Booster:
    """A Booster that predicts what the estimator does. Its `save_model` writes XGBoost's format.

    For a classifier it predicts probabilities: of the second of two classes, or of each of several. Rounds
    that early stopping left unused are dropped. A median or a vote of trees is no sum, and is refused.
    """
    _check_exportable(model)
    if isinstance(model, Booster):
        return model.copy()
    if isinstance(model, AdaBoostRegressor):
        raise TypeError(
            "AdaBoostRegressor predicts the weighted median of its trees, and a Booster can only add up. "
            "Use to_onnx."
        )
    if isinstance(model, ClusteredXGBClassifier):
        raise TypeError(
            "ClusteredXGBClassifier lets its members vote, and a Booster can only add trees up. Use to_onnx, "
            "or export each of estimators_."
        )
    summed = _of_average(model) if isinstance(model, AveragedTrees) else _as_sum(model)
    return Booster.of(replace(summed, learned=_one_output_each(_for_sparse_rows(summed))))


def to_onnx(model: Any, path: AnyPath | None = None, *, dtype: Any = "float32") -> Any:
    """An estimator or a Booster as an `onnx.ModelProto`, which is also written to `path` if there is one.

    Its input is "X", (n_rows, n_features) of `dtype`, float32 or float64. A classifier's outputs are "label"
    and "probabilities", and any other model's is "prediction". It warns of input that it reads differently.
    """
    _check_exportable(model)
    check_choice("dtype", np.dtype(dtype).name, ["float32", "float64"])
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package: pip install onnx")
    from gpuboost.io import onnx

    schema = model.model.schema if isinstance(model, Booster) else model._schema
    if isinstance(model, Booster):
        schema = schema._replace(missing=model.model.params.get("missing", schema.missing))
    graph = onnx.OnnxGraph(schema, np.dtype(dtype))
    if isinstance(model, Booster):
        onnx.add_prediction(graph, model.model)
    elif isinstance(model, ClusteredXGBClassifier):
        voters = [_as_sum(voter) for voter in model.estimators_]
        onnx.add_vote(graph, voters, model._checked_voting() == "hard", model.classes_)
    elif isinstance(model, AdaBoostRegressor):
        onnx.add_median(graph, model.ensemble_, whole_shares(model._tree_weights()))
    elif isinstance(model, AveragedTrees):
        onnx.add_average(graph, model.ensemble_, model._classes)
    elif is_classifier(model):
        onnx.add_classes(graph, _as_sum(model), model.classes_, isinstance(model, GradientBoostingClassifier))
    else:
        onnx.add_prediction(graph, _as_sum(model))
    built = graph.model(type(model).__name__)
    if path is not None:
        write_file(path, built.SerializeToString())
    return built


def explain(model: Estimator | Booster, X: Any) -> Any:
    """A `shap.Explanation` of each row of X, for `shap.plots`. A Booster also takes a DMatrix."""
    try:
        from shap import Explanation
    except ImportError as error:
        raise ImportError(
            "explain needs the shap package: pip install shap. The values alone, from shap_values or "
            "pred_contribs, do not."
        ) from error

    if isinstance(model, Booster):
        boosted, margins = model.model, None
        if isinstance(X, DMatrix):
            dataset = boosted.conformed(X._dataset, "X")
            table, margins = dataset.own_table(), dataset.base_margins
        else:
            table = read_table(X, schema=boosted.schema)
        values = contributions(boosted, table.values, margins, boosted.tree_rounds(None))
    elif isinstance(model, Estimator):
        model._check_fitted()
        table = read_table(X, schema=model._schema)
        values = model._contributions(table.values, has_pairs=False)
    else:
        raise TypeError(f"model must be one of gpuboost's estimators or a Booster, got {type(model)}.")

    return Explanation(**explanation_fields(values, table, getattr(model, "classes_", None)))


def _check_exportable(model: Any) -> None:
    if not isinstance(model, Booster | Estimator):
        raise TypeError(f"Expected a gpuboost estimator or Booster, got {type_name(model)}.")
    if isinstance(model, Estimator):
        model._check_fitted()


def _as_sum(model: Any) -> BoostedModel:
    """A boosting estimator under the XGBoost objective that has its link. Leaves may still hold vectors."""
    if isinstance(model, XGBModel):
        whole, n_used = model._model, len(model._rounds(None))
        is_whole = n_used == whole.learned.n_rounds
        return whole if is_whole else whole.of_rounds(range(n_used // whole.num_parallel_tree))
    trees, divisor = model._summed_trees()
    if not is_classifier(model):
        return BoostedModel(model._schema, trees, {"objective": "reg:squarederror"})
    if model.n_classes_ == 1:
        raise ValueError(f"This {type(model).__name__} saw only one class, so its trees decide nothing.")
    is_adaboost = isinstance(model, AdaBoostClassifier)
    factor = 1 / (model.n_classes_ - 1) if is_adaboost else getattr(model._loss, "log_odds_per_score", 1.0)
    params = {"objective": "multi:softprob", "num_class": model.n_classes_}
    params = params if model.n_classes_ > 2 else {"objective": "binary:logistic"}
    return BoostedModel(model._schema, _times(trees, factor / divisor), params, classes=model.classes_)


def _of_average(model: AveragedTrees) -> BoostedModel:
    """One round of parallel trees, whose raw scores are the means."""
    trees, n_classes = model.ensemble_, [len(classes) for classes in model._classes]
    if n_classes == [2]:
        trees = replace(trees, value=trees.value[:, 1:], base_scores=trees.base_scores[1:])
    params = {"objective": "reg:squarederror", "num_parallel_tree": trees.n_trees}
    has_classes = len(n_classes) == 1 and trees.n_outputs > 1
    return BoostedModel(
        model._schema,
        _times(trees, 1 / trees.n_trees),
        params | {"num_class": trees.n_outputs} if has_classes else params,
        n_targets=1 if has_classes else trees.n_outputs,
    )


def _times(trees: Ensemble, factor: float) -> Ensemble:
    return replace(trees, value=trees.value * factor, base_scores=trees.base_scores * factor)


def _for_sparse_rows(model: BoostedModel) -> Any:
    """XGBoost reads an absent entry as missing, so after a sparse fit missing values must go where 0 goes.

    XGB's trees do that already. CART's send them to the child with more rows, unless they learned otherwise.
    """
    trees = model.learned
    if not model.schema.was_sparse or not isinstance(trees, Ensemble) or trees.n_rows is None:
        return trees
    nodes, sides = np.flatnonzero(trees.left != LEAF), sides_of_zero(trees, model.schema)
    left = trees.tree_starts[trees.tree_of_nodes()[nodes]] + trees.left[nodes]
    is_learned = trees.missing_left[nodes] != (trees.n_rows[left] > trees.n_rows[left + 1])
    if is_learned.any() or np.isinf(trees.threshold[nodes]).any() or (sides == trees.missing_left).all():
        return trees
    warn_caller(
        "XGBoost cannot tell NaN from an absent entry of a sparse matrix. So this Booster reads NaN as 0, "
        "where the estimator sends it to the child with more rows. Rows without NaN are predicted alike."
    )
    return replace(trees, missing_left=sides)


def _one_output_each(learned: Any) -> Any:
    """As a Booster's trees are: one for each value of a leaf, and without CART's statistics."""
    if not isinstance(learned, Ensemble):
        return learned
    trees = replace(learned, n_rows=None, impurity=None)
    if trees.value.ndim == 1:
        return trees
    singles = (trees.trees(index, index + 1) for index in range(trees.n_trees))
    return Ensemble.joined(
        [replace(tree, value=values.copy()) for tree in singles for values in tree.value.T]
    )
