"""XGBoost's dumps of a model, as text, JSON and a data frame. Their numbers are exact, and `<` is true."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from gpuboost.inspection.view import ModelView, NodeView, SplitView
from gpuboost.model import LinearModel
from gpuboost.training.params import check_choice

_NEEDS_QUOTES = re.compile(r'[][<{}"\x00-\x1f]')
_COLUMN_TYPES = {
    **dict.fromkeys(["Tree", "Target", "Node"], "Int64"),
    **dict.fromkeys(["ID", "Feature"], "string"),
    "Split": "Float64",
    **dict.fromkeys(["Yes", "No", "Missing"], "string"),
    **dict.fromkeys(["Gain", "Cover"], "Float64"),
    "Category": "object",
}


def dump(view: ModelView, with_stats: bool, dump_format: str) -> list[str]:
    is_json = check_choice("dump_format", dump_format, ["text", "json"]) == "json"
    if isinstance(view.learned, LinearModel):
        return [_linear_dump(view.learned, is_json)]
    write = _json_tree if is_json else _text_tree
    return ["".join(write(view, view.nodes(tree), with_stats)) for tree in range(view.trees.n_trees)]


def literal(value: Any) -> str:
    """Text, a boolean, a number or a list, as JSON that loses no digit."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float):  # JSON has no word for infinity
        return repr(float(value)).removesuffix(".0").replace("inf", "1e999")
    return json.dumps(value, ensure_ascii=False)


def _leaf(view: ModelView, node: NodeView) -> float | list[float]:
    value = view.value(node)
    return value if len(value) > 1 else value[0]


def _condition(view: ModelView, split: SplitView) -> Any:
    if split.threshold is None:
        return split.categories
    return view.features.first_above(split.feature, split.threshold)


def _fields(view: ModelView, node: NodeView, with_stats: bool) -> dict[str, Any]:
    """What both forms say of a node after its question."""
    split, trees = node.split, view.trees
    fields: dict[str, Any] = (
        {"yes": split.yes, "no": split.no, "missing": split.missing} if split else {"leaf": _leaf(view, node)}
    )
    if with_stats and split:
        fields["gain"] = float(trees.gain[node.place])
    if with_stats:
        fields["cover"] = float(trees.cover[node.place])
    return fields


def _text_tree(view: ModelView, nodes: list[NodeView], with_stats: bool) -> Iterator[str]:
    for node in nodes:
        question = "" if node.split is None else f"[{_question(view, node.split)}] "
        fields = ",".join(f"{key}={literal(value)}" for key, value in _fields(view, node, with_stats).items())
        yield "\t" * node.depth + f"{node.number}:{question}{fields}\n"


def _question(view: ModelView, split: SplitView) -> str:
    name = view.features.name(split.feature)
    name = literal(name) if _NEEDS_QUOTES.search(name) else name
    if split.categories is not None:
        return f"{name}:{{{','.join(map(literal, split.categories))}}}"
    return name if split.threshold is None else f"{name}<{literal(_condition(view, split))}"


def _json_tree(view: ModelView, nodes: list[NodeView], with_stats: bool) -> Iterator[str]:
    """Written line by line, since a tree may be deeper than `json.dumps` can nest."""
    next_depths = [node.depth for node in nodes[1:]] + [0]
    for node, next_depth in zip(nodes, next_depths, strict=True):
        fields: dict[str, Any] = {"nodeid": node.number}
        if node.split is not None:
            fields |= {"depth": node.depth, "split": view.features.name(node.split.feature)}
            if (condition := _condition(view, node.split)) is not None:
                fields["split_condition"] = condition
        fields |= _fields(view, node, with_stats)
        text = ", ".join(f'"{key}": {literal(value)}' for key, value in fields.items())
        yield "  " * (node.depth + 1) + "{ " + text + (', "children": [\n' if node.split else " }")
        if node.split is None:
            yield from ("\n" + "  " * depth + "]}" for depth in range(node.depth, next_depth, -1))
            yield ",\n" if next_depth else ""


def _linear_dump(model: LinearModel, is_json: bool) -> str:
    parts = {"bias": model.bias.tolist(), "weight": model.weights.T.ravel().tolist()}
    if is_json:
        return "  { " + ",\n    ".join(f'"{key}": {literal(part)}' for key, part in parts.items()) + " }"
    return "".join(f"{line}\n" for key, part in parts.items() for line in [f"{key}:", *map(literal, part)])


def as_frame(view: ModelView) -> Any:
    import pandas as pd

    rows = [row for tree in range(view.trees.n_trees) for row in _frame_rows(view, tree)]
    frame = pd.DataFrame({name: [row.get(name) for row in rows] for name in _COLUMN_TYPES}, dtype=object)
    is_long = any(float(row["Split"]) != row["Split"] for row in rows if row.get("Split"))
    return frame.astype(_COLUMN_TYPES | ({"Split": "object"} if is_long else {}))


def _frame_rows(view: ModelView, tree: int) -> Iterator[dict[str, Any]]:
    trees, output = view.trees, view.output_of(tree)
    for node in sorted(view.nodes(tree)):
        row = {"Tree": tree, "Node": node.number, "ID": f"{tree}-{node.number}"}
        row["Cover"] = trees.cover[node.place]
        if (split := node.split) is None:
            for target, value in enumerate(view.value(node), output):
                yield row | {"Target": target, "Feature": "Leaf", "Gain": value}
            continue
        yield row | {
            "Target": output if trees.value_width == 1 else None,
            "Feature": view.features.name(split.feature),
            "Split" if split.categories is None else "Category": _condition(view, split),
            "Yes": f"{tree}-{split.yes}",
            "No": f"{tree}-{split.no}",
            "Missing": f"{tree}-{split.missing}",
            "Gain": trees.gain[node.place],
        }
