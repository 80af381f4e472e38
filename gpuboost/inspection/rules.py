"""A tree as indented rules, in the form of scikit-learn's `export_text`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from gpuboost.inspection.diagram import class_names_of, likeliest, shares_by_target
from gpuboost.inspection.methods import view_of
from gpuboost.inspection.view import ModelView, NodeView
from gpuboost.inspection.wording import Wording, rounded
from gpuboost.training.params import check_number


def export_text(
    decision_tree: Any,
    *,
    tree_idx: int = 0,
    feature_names: Sequence[Any] | None = None,
    class_names: Sequence[Any] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a tree, or of tree `tree_idx` of any other model, down to `max_depth`.

    `spacing` is the width of an indent. `show_weights` adds each class's weight to a leaf.
    """
    check_number("spacing", spacing, "[1, inf)", Integral)
    check_number("decimals", decimals, "[0, inf)", Integral)
    view = view_of(decision_tree).named(None, feature_names)
    nodes, names = view.nodes(tree_idx), class_names_of(view, class_names)
    limit = len(nodes) if max_depth is None else check_number("max_depth", max_depth, "[0, inf)", Integral)
    splits = [node for node in nodes if node.depth <= limit]
    wording = Wording(view.features, splits, "feature_{}", decimals, keeps_zeros=True)

    heights: dict[int, int] = {}
    for node in reversed(nodes):
        heights[node.number] = 1 + (max(heights[node.split.yes], heights[node.split.no]) if node.split else 0)

    lines: list[tuple[int, str]] = []
    ways_in: dict[int, str] = {}
    for node in (node for node in nodes if node.depth <= limit + 1):
        if node.depth:
            lines.append((node.depth - 1, ways_in[node.number]))
        if node.split is None:
            lines.append((node.depth, _answer(view, node, names, decimals, show_weights)))
        elif node.depth > limit:
            lines.append((node.depth, f"truncated branch of depth {heights[node.number]}"))
        else:
            ways_in[node.split.yes] = wording.condition(node.split, True)
            ways_in[node.split.no] = wording.condition(node.split, False)
    indent, branch = "|" + " " * spacing, "|" + "-" * spacing
    return "".join(f"{indent * depth}{branch} {text}\n" for depth, text in lines)


def _answer(
    view: ModelView, leaf: NodeView, names: list[list[str]], decimals: int, show_weights: bool
) -> str:
    def listed(numbers: Any) -> str:
        return f"[{', '.join(rounded(float(number), decimals, keeps_zeros=True) for number in numbers)}]"

    if not names:
        return f"value: {listed(view.value(leaf))}"
    weights = " ".join(listed(each * view.trees.cover[leaf.place]) for each in shares_by_target(view, leaf))
    return f"weights: {weights} " * show_weights + f"class: {likeliest(view, leaf, names)}"
