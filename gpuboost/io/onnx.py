"""Models as ONNX graphs. This module needs the optional `onnx` package.

Start an `OnnxGraph`, give it outputs with one of the `add_` functions, and take its `model`.
"""

import json
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuboost.backends.objectives import Link
from gpuboost.data.schema import Schema
from gpuboost.io.thresholds import (
    columns_named,
    floored_to_float32,
    number_caveats,
    to_float32,
    used_columns,
    without_origins,
)
from gpuboost.model import LEAF, Ensemble, LinearModel
from gpuboost.training.objectives import classification
from gpuboost.training.xgb.features import names_of
from gpuboost.training.xgb.model import BoostedModel, leaves_only
from gpuboost.warnings import warn_caller

_ML = "ai.onnx.ml"
_OPSET, _IR_VERSION = 17, 9


class OnnxGraph:
    """A graph on one table of numbers, "X". A value in it is known by its name.

    Scores are float32, (n_rows, n_outputs), as ONNX's trees give them.
    """

    def __init__(self, schema: Schema, dtype: np.dtype) -> None:
        self._schema, self._dtype = schema, dtype
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._learned: list[Any] = []  # all that it computes scores of
        self._ml_opset = 3
        self._table = self._with_codes(self._without_marker("X"))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """The first result of an operator. An input that is not a name is a constant; a float, a float32."""
        return self.results(1, kind, *inputs, **attributes)[0]

    def results(self, n_results: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [f"{kind}_{len(self._nodes)}_{index}" for index in range(n_results)]
        given = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, given, names, **attributes))
        return names

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=_tensor_type(dtype))

    def ascending(self, scores: str, width: int) -> list[str]:
        """Each row sorted, and where its values were."""
        return self.results(2, "TopK", scores, [width], axis=1, largest=0)

    def scores(self, learned: Ensemble | LinearModel) -> str:
        self._learned.append(learned)
        if isinstance(learned, Ensemble):
            if not learned.n_trees:  # the operator needs a tree
                learned = leaves_only(learned.n_features, learned.base_scores, learned.n_outputs)
            outputs = learned.tree_of_nodes() % learned.trees_per_round
            return self._sums(learned, outputs, learned.base_scores)
        origins = np.zeros(self._schema.n_features, self._dtype)
        origins[list(self._schema.origins)] = list(self._schema.origins.values())
        table = self.op("Sub", self._table, origins) if origins.any() else self._table
        table = self.op("Where", self.op("IsNaN", table), np.zeros((), self._dtype), table)
        products = self.op("MatMul", table, learned.weights.T.astype(self._dtype))
        constants = (learned.base_scores + learned.bias).astype(self._dtype)
        return self.cast(self.op("Add", products, constants), np.float32)

    def each_tree(self, trees: Ensemble) -> str:
        """(n_rows, n_trees), for trees of one output."""
        self._learned.append(trees)
        return self._sums(trees, trees.tree_of_nodes(), np.zeros(trees.n_trees))

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *shape]))

    def model(self, name: str) -> onnx.ModelProto:
        """It warns of input that the graph reads differently."""
        schema, first = self._schema, self._learned[0]
        learned = first if isinstance(first, LinearModel) else Ensemble.joined(self._learned)
        for caveat in _caveats(learned, schema, self._dtype):
            warn_caller(caveat)
        table = helper.make_tensor_value_info("X", _tensor_type(self._dtype), ["rows", schema.n_features])
        model = helper.make_model(
            helper.make_graph(self._nodes, name, [table], self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML, self._ml_opset)],
            ir_version=_IR_VERSION,
            producer_name="gpuboost",
        )
        codes = {i: schema.categories[i].astype(str).tolist() for i in sorted(_given_as_codes(schema))}
        notes = {"feature_names": names_of(schema), "categories": codes}
        helper.set_model_props(
            model, {key: json.dumps(value, ensure_ascii=False) for key, value in notes.items() if value}
        )
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        self._constants.append(numpy_helper.from_array(array, name := f"constant_{len(self._constants)}"))
        return name

    def _without_marker(self, table: str) -> str:
        schema = self._schema
        if np.isnan(schema.missing):
            return table
        markers = np.full(schema.n_features, schema.missing, self._dtype)
        markers[[*schema.times, *_given_as_codes(schema)]] = np.nan
        return self.op("Where", self.op("Equal", table, markers), np.array(np.nan, self._dtype), table)

    def _with_codes(self, table: str) -> str:
        """Numbers that are categories become their codes."""
        schema = self._schema
        columns = sorted(schema.categories.keys() - _given_as_codes(schema))
        if not columns:
            return table
        codes = [self._codes(self.op("Gather", table, [column], axis=1), column) for column in columns]
        places = np.arange(schema.n_features)
        places[columns] = schema.n_features + np.arange(len(columns))
        return self.op("Gather", self.op("Concat", table, *codes, axis=1), places, axis=1)

    def _codes(self, values: str, column: int) -> str:
        categories = self._schema.categories[column]
        if column in self._schema.coded:
            zero, last = np.array([0, len(categories) - 1], self._dtype)
            is_outside = self.op("Or", self.op("Less", values, zero), self.op("Greater", values, last))
            return self.op("Where", is_outside, last, self.op("Floor", values))
        if len(categories) == 0:
            return self.op("Add", values, np.array(np.nan, self._dtype))
        # As in gpuboost, floats are compared in the lesser of the two precisions.
        dtype = np.dtype(np.float32) if categories.dtype == np.float32 else self._dtype
        keys, codes = np.unique(categories.astype(dtype), return_index=True)
        if dtype == np.float32:
            table = {
                "keys_floats": keys.tolist(),
                "values_floats": (codes * 1.0).tolist(),
                "default_float": np.nan,
            }
        else:
            self._ml_opset = 4
            arrays = {"keys_tensor": keys, "values_tensor": codes * 1.0, "default_tensor": np.array([np.nan])}
            table = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
        return self.cast(self.op("LabelEncoder", self.cast(values, dtype), domain=_ML, **table), self._dtype)

    def _sums(self, trees: Ensemble, outputs: np.ndarray, base_scores: np.ndarray) -> str:
        """Each leaf adds its values to its entry of `outputs` and those that follow."""
        trees = without_origins(trees, self._schema)
        owners, values = trees.tree_of_nodes(), trees.value.reshape(len(outputs), trees.value_width)
        is_stated = (trees.left == LEAF)[:, None] & ((values != 0) | (np.arange(trees.value_width) == 0))
        leaves, places = np.nonzero(is_stated)
        if np.isinf(to_float32(np.append(values[is_stated], base_scores))).any():
            raise ValueError("ONNX's trees give float32, and a leaf or the base score is beyond its range.")
        nodes, thresholds = _nodes(trees)
        numbers = {
            "nodes_values": floored_to_float32(thresholds) if self._dtype == np.float32 else thresholds,
            "target_weights": values[is_stated],
            "base_values": base_scores,
        }
        attributes: dict[str, Any] = nodes | {
            "target_treeids": owners[leaves],
            "target_nodeids": leaves - trees.tree_starts[owners[leaves]],
            "target_ids": outputs[leaves] + places,
        }
        attributes = {name: array.tolist() for name, array in attributes.items()} | (
            {name: array.tolist() for name, array in numbers.items()}
            if self._dtype == np.float32
            else {f"{name}_as_tensor": numpy_helper.from_array(array) for name, array in numbers.items()}
        )
        return self.op(
            "TreeEnsembleRegressor", self._table, domain=_ML, n_targets=len(base_scores), **attributes
        )


_LINKS: dict[Link, Callable[[OnnxGraph, str, int], str]] = {
    Link.IDENTITY: lambda graph, scores, width: scores,
    Link.SIGMOID: lambda graph, scores, width: graph.op("Sigmoid", scores),
    Link.EXP: lambda graph, scores, width: graph.op("Exp", scores),
    Link.EXP_MINUS_ONE: lambda graph, scores, width: graph.op("Sub", graph.op("Exp", scores), 1.0),
    Link.STEP: lambda graph, scores, width: graph.cast(graph.op("Greater", scores, 0.0), "f4"),
    Link.SORTED: lambda graph, scores, width: graph.ascending(scores, width)[0],
    Link.SOFTMAX: lambda graph, scores, width: graph.op("Softmax", scores, axis=1),
}


def add_prediction(graph: OnnxGraph, model: BoostedModel) -> None:
    scores, objective = graph.scores(model.learned), model.objective
    if isinstance(objective, classification.LikeliestClass):
        _output(graph, "prediction", graph.cast(graph.op("ArgMax", scores, axis=1), np.float32), 1)
    else:
        width = objective.n_outputs
        _output(graph, "prediction", _LINKS[objective.link](graph, scores, width), width)


def add_classes(graph: OnnxGraph, model: BoostedModel, classes: np.ndarray, zero_is_second: bool) -> None:
    """`zero_is_second` gives the second of two classes a raw score of exactly 0."""
    codes, chances = _codes_and_probabilities(graph, model, zero_is_second)
    _add_labels(graph, codes, model.n_targets, classes)
    width = len(classes) if model.n_targets == 1 else model.n_targets
    graph.output("probabilities", chances, np.float32, width)


def add_average(graph: OnnxGraph, trees: Ensemble, classes: list[np.ndarray]) -> None:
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


def add_median(graph: OnnxGraph, trees: Ensemble, shares: np.ndarray) -> None:
    """The weighted median of the trees, whose weights are the whole numbers in `shares`."""
    values, order = graph.ascending(graph.each_tree(trees), trees.n_trees)
    running = graph.op("CumSum", graph.op("Gather", shares, order), 1)
    is_short = graph.op("Less", running, (shares.sum() + 1) // 2)
    places = graph.op("ReduceSum", graph.cast(is_short, np.int64), [1])
    _output(graph, "prediction", graph.op("GatherElements", values, places, axis=1), 1)


def add_vote(graph: OnnxGraph, voters: list[BoostedModel], is_hard: bool, classes: np.ndarray) -> None:
    votes = []
    for voter in voters:
        codes, chances = _codes_and_probabilities(graph, voter)
        votes.append(
            graph.cast(graph.op("Equal", codes, np.arange(len(classes))), "f4") if is_hard else chances
        )
    totals = graph.op("Sum", *votes)
    _add_labels(graph, graph.op("ArgMax", totals, axis=1), 1, classes)
    graph.output("probabilities", graph.op("Div", totals, float(len(voters))), np.float32, len(classes))


def _given_as_codes(schema: Schema) -> set[int]:
    """The categorical columns whose values a table of numbers cannot hold."""
    return {column for column, values in schema.categories.items() if values.dtype.kind not in "biuf"}


def _tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _nodes(trees: Ensemble) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The operator's attributes, and what each node compares with. A set is a chain of tests of equality."""
    n_codes, owners = np.diff(trees.category_starts()), trees.tree_of_nodes()
    n_tests = np.maximum(n_codes, 1)
    sources, firsts = np.arange(len(n_tests)).repeat(n_tests), np.cumsum(n_tests) - n_tests
    steps, of_sets = np.arange(len(sources)) - firsts[sources], n_codes[sources] > 0
    # A chain starts under its node's own number. Its other tests take new ones, after the tree's last.
    n_added, tree = np.cumsum(steps > 0), owners[sources]
    added = np.diff(trees.tree_starts)[tree] + n_added - n_added[firsts[trees.tree_starts[tree]]] - 1
    numbers = np.where(steps > 0, added, sources - trees.tree_starts[tree])

    left, missing_left = trees.left[sources], trees.missing_left[sources]
    splits, is_last, thresholds = left != LEAF, steps == n_tests[sources] - 1, trees.threshold[sources]
    if trees.categories is not None:
        thresholds[of_sets] = trees.categories
    attributes = {
        "nodes_treeids": tree,
        "nodes_nodeids": numbers,
        "nodes_featureids": trees.feature[sources],
        "nodes_modes": np.array(["LEAF", "BRANCH_LEQ", "BRANCH_EQ"], object)[splits * 1 + of_sets],
        "nodes_truenodeids": (left + of_sets) * splits,
        "nodes_falsenodeids": np.where(is_last, left + ~of_sets, np.roll(numbers, -1)) * splits,
        "nodes_missing_value_tracks_true": (splits & (missing_left != of_sets)) * 1,
    }
    return attributes, thresholds


def _output(graph: OnnxGraph, name: str, values: str, width: int, dtype: Any = np.float32) -> None:
    """As in `predict`, a single column is a vector."""
    if width == 1:
        graph.output(name, graph.op("Squeeze", values, [1]), dtype)
    else:
        graph.output(name, values, dtype, width)


def _codes_and_probabilities(
    graph: OnnxGraph, model: BoostedModel, zero_is_second: bool = False
) -> tuple[str, str]:
    scores, objective = graph.scores(model.learned), model.objective
    chances = _LINKS[objective.probability_link](graph, scores, objective.n_outputs)
    if objective.n_outputs > model.n_targets:
        return graph.op("ArgMax", scores, axis=1), chances
    if model.n_targets == 1:
        chances = graph.op("Concat", graph.op("Sub", 1.0, chances), chances, axis=1)
    is_second = graph.op("GreaterOrEqual" if zero_is_second else "Greater", scores, 0.0)
    return graph.cast(is_second, np.int64), chances


def _add_labels(graph: OnnxGraph, codes: str, n_targets: int, classes: np.ndarray) -> None:
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    labels = classes if classes.dtype.kind in "biuf" else classes.astype(str).astype(object)
    _output(graph, "label", graph.op("Gather", labels, codes), n_targets, labels.dtype)


def _caveats(learned: Ensemble | LinearModel, schema: Schema, dtype: np.dtype) -> Iterator[str]:
    used, is_float32 = used_columns(learned), dtype == np.float32
    yield from number_caveats(learned, schema, "The ONNX model", is_float32, ' Pass dtype="float64".')
    if as_codes := used & _given_as_codes(schema):
        yield (
            f"The ONNX model takes numbers only. Give it {columns_named(schema, as_codes)} as codes: the "
            'places in its metadata\'s "categories", and NaN for any other value.'
        )
    numeric = {column: schema.categories[column] for column in (used & schema.categories.keys()) - as_codes}
    if merged := [i for i, values in numeric.items() if len(np.unique(values.astype(dtype))) < len(values)]:
        yield f"The ONNX model will confuse categories of {columns_named(schema, merged)} in {dtype}."
