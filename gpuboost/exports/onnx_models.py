"""Each family's way from trees to predictions, in ONNX's operators."""

import json
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from gpuboost.backends.measures import Link
from gpuboost.cautions import warn_caller
from gpuboost.data.schema import Schema
from gpuboost.estimators.adaboost import AdaBoostRegressor
from gpuboost.estimators.cart_base import AveragedTrees
from gpuboost.estimators.clustered import ClusteredXGBClassifier
from gpuboost.estimators.gradient_boosting import GradientBoostingClassifier
from gpuboost.estimators.weighted_median import whole_shares
from gpuboost.exports.boosters import as_sum
from gpuboost.formats.onnx_graph import Graph, given_as_codes
from gpuboost.formats.translation import columns_named, number_caveats, split_columns
from gpuboost.model import Ensemble
from gpuboost.native.booster import Booster
from gpuboost.native.features import names_of
from gpuboost.native.model import BoostedModel
from gpuboost.training.learners import leaves_only
from gpuboost.training.objectives import classification

_LINKS: dict[Link, Callable[[Graph, str, int], str]] = {
    Link.IDENTITY: lambda graph, scores, width: scores,
    Link.SIGMOID: lambda graph, scores, width: graph.op("Sigmoid", scores),
    Link.EXP: lambda graph, scores, width: graph.op("Exp", scores),
    Link.EXP_MINUS_ONE: lambda graph, scores, width: graph.op("Sub", graph.op("Exp", scores), 1.0),
    Link.STEP: lambda graph, scores, width: graph.cast(graph.op("Greater", scores, 0.0), "f4"),
    Link.SORTED: lambda graph, scores, width: graph.ascending(scores, width)[0],
    Link.SOFTMAX: lambda graph, scores, width: graph.op("Softmax", scores, axis=1),
}


def build(model: Any, dtype: np.dtype) -> onnx.ModelProto:
    schema = model.model.schema if isinstance(model, Booster) else model._schema
    if isinstance(model, Booster):
        schema = schema._replace(missing=model.model.params.get("missing", schema.missing))
    graph = Graph(schema, dtype)
    if isinstance(model, ClusteredXGBClassifier):
        voters = [as_sum(voter) for voter in model.estimators_]
        parts: list[Any] = [voter.learned for voter in voters]
        _add_vote(graph, voters, model._checked_voting() == "hard", model.classes_)
    elif isinstance(model, AdaBoostRegressor):
        parts = [model.ensemble_]
        _add_median(graph, model.ensemble_, model._tree_weights())
    elif isinstance(model, AveragedTrees):
        parts = [model.ensemble_]
        _add_average(graph, model.ensemble_, model._classes)
    else:
        summed = model.model if isinstance(model, Booster) else as_sum(model)
        parts = [summed.learned]
        if isinstance(model, Booster) or not is_classifier(model):
            _add_prediction(graph, summed)
        else:
            _add_classes(graph, summed, model.classes_, isinstance(model, GradientBoostingClassifier))

    for caveat in _caveats(Ensemble.joined(parts) if isinstance(parts[0], Ensemble) else None, schema, dtype):
        warn_caller(caveat)
    codes = {
        column: schema.categories[column].astype(str).tolist() for column in sorted(given_as_codes(schema))
    }
    notes = {"feature_names": names_of(schema), "categories": codes}
    return graph.model(
        type(model).__name__,
        {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items() if value},
    )


def _caveats(trees: Ensemble | None, schema: Schema, dtype: np.dtype) -> Iterator[str]:
    used = set(range(schema.n_features)) if trees is None else split_columns(trees)
    yield from number_caveats(trees, schema, "The ONNX model", dtype == np.float32, ' Pass dtype="float64".')
    if as_codes := used & given_as_codes(schema):
        yield (
            f"The ONNX model takes numbers only. Give it {columns_named(schema, as_codes)} as codes: the "
            'places in its metadata\'s "categories", and NaN for any other value.'
        )
    numeric = {column: schema.categories[column] for column in (used & schema.categories.keys()) - as_codes}
    if merged := [i for i, values in numeric.items() if len(np.unique(values.astype(dtype))) < len(values)]:
        yield f"The ONNX model will confuse categories of {columns_named(schema, merged)} in {dtype}."


def _scores(graph: Graph, model: BoostedModel) -> str:
    learned = model.learned
    is_empty = isinstance(learned, Ensemble) and not learned.n_trees  # the operator needs a tree
    return graph.scores(
        leaves_only(model.schema.n_features, learned.base_scores, learned.n_outputs) if is_empty else learned
    )


def _output(graph: Graph, name: str, values: str, width: int, dtype: Any = np.float32) -> None:
    """As in `predict`, a single column is a vector."""
    if width == 1:
        graph.output(name, graph.op("Squeeze", values, [1]), dtype)
    else:
        graph.output(name, values, dtype, width)


def _add_prediction(graph: Graph, model: BoostedModel) -> None:
    scores, objective = _scores(graph, model), model.objective
    if isinstance(objective, classification.LikeliestClass):
        _output(graph, "prediction", graph.cast(graph.op("ArgMax", scores, axis=1), np.float32), 1)
    else:
        width = objective.n_outputs
        _output(graph, "prediction", _LINKS[objective.link](graph, scores, width), width)


def _codes_and_probabilities(
    graph: Graph, model: BoostedModel, zero_is_second: bool = False
) -> tuple[str, str]:
    scores, objective = _scores(graph, model), model.objective
    chances = _LINKS[objective.probability_link](graph, scores, objective.n_outputs)
    if objective.n_outputs > model.n_targets:
        return graph.op("ArgMax", scores, axis=1), chances
    if model.n_targets == 1:
        chances = graph.op("Concat", graph.op("Sub", 1.0, chances), chances, axis=1)
    return graph.cast(
        graph.op("GreaterOrEqual" if zero_is_second else "Greater", scores, 0.0), np.int64
    ), chances


def _add_classes(graph: Graph, model: BoostedModel, classes: np.ndarray, zero_is_second: bool) -> None:
    codes, chances = _codes_and_probabilities(graph, model, zero_is_second)
    _add_labels(graph, codes, model.n_targets, classes)
    graph.output(
        "probabilities", chances, np.float32, len(classes) if model.n_targets == 1 else model.n_targets
    )


def _add_labels(graph: Graph, codes: str, n_targets: int, classes: np.ndarray) -> None:
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    _output(graph, "label", graph.op("Gather", labels, codes), n_targets, labels.dtype)


def _add_average(graph: Graph, trees: Ensemble, classes: list[np.ndarray]) -> None:
    sums = graph.scores(trees)  # whole votes add up exactly, so that a tie stays one
    means = graph.op("Div", sums, float(trees.n_trees))
    if not classes:
        return _output(graph, "prediction", means, trees.n_outputs)
    codes = [
        graph.op("Add", graph.op("ArgMax", graph.op("Slice", sums, [first], [stop], [1]), axis=1), first)
        for first, stop in pairwise(accumulate(map(len, classes), initial=0))
    ]
    _add_labels(graph, graph.op("Concat", *codes, axis=1), len(classes), np.concatenate(classes))
    graph.output("probabilities", means, np.float32, trees.n_outputs)


def _add_median(graph: Graph, trees: Ensemble, weights: np.ndarray) -> None:
    shares = whole_shares(weights)
    values, order = graph.ascending(graph.each_tree(trees), trees.n_trees)
    is_short = graph.op(
        "Less", graph.op("CumSum", graph.op("Gather", shares, order), 1), (shares.sum() + 1) // 2
    )
    places = graph.op("ReduceSum", graph.cast(is_short, np.int64), [1])
    _output(graph, "prediction", graph.op("GatherElements", values, places, axis=1), 1)


def _add_vote(graph: Graph, voters: list[BoostedModel], is_hard: bool, classes: np.ndarray) -> None:
    votes = []
    for voter in voters:
        codes, chances = _codes_and_probabilities(graph, voter)
        votes.append(
            graph.cast(graph.op("Equal", codes, np.arange(len(classes))), "f4") if is_hard else chances
        )
    totals = graph.op("Sum", *votes)
    _add_labels(graph, graph.op("ArgMax", totals, axis=1), 1, classes)
    graph.output("probabilities", graph.op("Div", totals, float(len(voters))), np.float32, len(classes))
