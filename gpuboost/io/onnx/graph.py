"""Building an ONNX graph on one table of numbers, "X". A value in the graph is known by its name."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuboost.data.schema import Schema
from gpuboost.io.translation import without_origins
from gpuboost.io.xgboost.numbers import floored_to_float32, to_float32
from gpuboost.model import LEAF, Ensemble
from gpuboost.model.linear import LinearModel

_ML = "ai.onnx.ml"
_OPSET, _IR_VERSION = 17, 9


class Graph:
    """Scores are float32, (n_rows, n_outputs), as ONNX's trees give them."""

    def __init__(self, schema: Schema, dtype: np.dtype) -> None:
        self._schema, self._dtype = schema, dtype
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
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
        if isinstance(learned, Ensemble):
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
        return self._sums(trees, trees.tree_of_nodes(), np.zeros(trees.n_trees))

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _tensor_type(dtype), ["rows", *shape]))

    def model(self, name: str, notes: dict[str, str]) -> onnx.ModelProto:
        table = helper.make_tensor_value_info(
            "X", _tensor_type(self._dtype), ["rows", self._schema.n_features]
        )
        model = helper.make_model(
            helper.make_graph(self._nodes, name, [table], self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML, self._ml_opset)],
            ir_version=_IR_VERSION,
            producer_name="gpuboost",
        )
        helper.set_model_props(model, notes)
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
        markers[[*schema.times, *given_as_codes(schema)]] = np.nan
        return self.op("Where", self.op("Equal", table, markers), np.array(np.nan, self._dtype), table)

    def _with_codes(self, table: str) -> str:
        """Numbers that are categories become their codes."""
        schema = self._schema
        columns = sorted(schema.categories.keys() - given_as_codes(schema))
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


def given_as_codes(schema: Schema) -> set[int]:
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
