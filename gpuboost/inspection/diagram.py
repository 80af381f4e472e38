"""What a picture of a tree says and how it is coloured, whether matplotlib or Graphviz draws it."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuboost.inspection.features import FilePath
from gpuboost.inspection.rules import Wording, class_names_of, likeliest, rounded
from gpuboost.inspection.view import ModelView, NodeView
from gpuboost.training.params import check_choice, check_number

# Black text can be read on all of them, and the first seven differ for the colour-blind too.
PALETTE = "#E69F00 #56B4E9 #33B18F #CC79A7 #F0E442 #DD7E33 #4D9CC9 #A6A6A6 #A590E0 #A9C95B".split()
FAINT = "#5F6670"  # of lines and outlines
_RISE, _FALL, _PLAIN, _WHITE = PALETTE[0], PALETTE[1], "#F1F3F5", "#FFFFFF"
_LINE_CHARACTERS, _MOST_CATEGORIES = 30, 8


@dataclass(frozen=True)
class TreeStyle:
    """The options of `plot_tree`, `to_graphviz` and `export_graphviz`. docs/inspection.md explains them."""

    tree_idx: int = 0
    num_trees: int | None = None  # its older name
    max_depth: int | None = None
    fmap: FilePath = ""
    feature_names: Sequence[Any] | None = None
    class_names: Sequence[Any] | bool | None = None
    with_stats: bool = False
    impurity: bool = True
    node_ids: bool = False
    proportion: bool = False
    label: str = "all"
    precision: int = 3
    filled: bool = True
    rounded: bool = True
    rankdir: str | None = None
    yes_color: str | None = None
    no_color: str | None = None

    def __post_init__(self) -> None:
        if self.num_trees is not None and self.tree_idx not in (0, self.num_trees):
            raise ValueError("num_trees is the older name of tree_idx. Give only one.")
        if self.max_depth is not None:
            check_number("max_depth", self.max_depth, "[0, inf)", Integral)
        check_number("precision", self.precision, "[0, inf)", Integral)
        check_choice("label", self.label, ["all", "root", "none"])
        check_choice("rankdir", self.direction, ["TB", "LR", "BT", "RL"])

    @property
    def tree(self) -> int:
        return self.tree_idx if self.num_trees is None else self.num_trees

    @property
    def direction(self) -> str:
        return "TB" if self.rankdir in (None, "UT") else self.rankdir  # XGBoost's default was once "UT"


class Arrow(NamedTuple):
    target: int
    text: str
    colour: str


class Box(NamedTuple):
    heading: list[str]  # lines: a split's question, or a leaf's answer
    details: list[str]
    colour: str
    depth: int
    is_leaf: bool
    arrows: list[Arrow]  # "yes" first


def diagram(view: ModelView, style: TreeStyle, most_leaves: int | None = None) -> dict[int, Box]:
    """The boxes by their nodes' numbers, parents first. Unless the style says, `most_leaves` sets a depth."""
    view = view.named(style.fmap, style.feature_names)
    nodes = view.nodes(style.tree)
    max_depth = _depth_within(nodes, most_leaves) if style.max_depth is None else style.max_depth
    shown, n_hidden = _cut_at(nodes, max_depth)
    wording = Wording(view.features, shown, "x[{}]" if view.is_cart else "f{}", style.precision)
    names = class_names_of(view, style.class_names)
    colours = _colours(view, nodes, shown) if style.filled else [_WHITE] * len(shown)

    boxes = {}
    for node, colour in zip(shown, colours, strict=True):
        facts, split, arrows = _facts(view, node, nodes[0], style, names), node.split, []
        is_labelled = style.label == "all" or (style.label == "root" and node.depth == 0)
        details = [f"{key} = {text}" if is_labelled else text for key, text in facts.items()]
        heading = wording.condition(split, True, _MOST_CATEGORIES) if split else details.pop()
        if n_hidden[node.number]:
            details.append(f"({n_hidden[node.number]:,} nodes below)")
        elif split:
            sides = [(split.yes, "yes", style.yes_color), (split.no, "no", style.no_color)]
            arrows = [
                Arrow(child, word + ", missing" * (child == split.missing), given or FAINT)
                for child, word, given in sides
            ]
        boxes[node.number] = Box(
            _wrapped([heading]), _wrapped(details), colour, node.depth, not split, arrows
        )
    return boxes


def _cut_at(nodes: list[NodeView], max_depth: int) -> tuple[list[NodeView], Counter[int]]:
    """The nodes down to `max_depth`, and by their numbers how many are left out below each."""
    shown: list[NodeView] = []
    n_hidden: Counter[int] = Counter()
    for node in nodes:
        if node.depth <= max_depth:
            shown.append(node)
        else:
            n_hidden[shown[-1].number] += 1
    return shown, n_hidden


def _depth_within(nodes: list[NodeView], most_leaves: int | None) -> int:
    splits = Counter(node.depth for node in nodes if node.split)
    n_leaves = accumulate(splits[depth] for depth in range(len(splits)))
    return sum(most_leaves is None or 1 + n <= most_leaves for n in n_leaves)


def _facts(
    view: ModelView, node: NodeView, root: NodeView, style: TreeStyle, names: list[list[str]]
) -> dict[str, str]:
    """What a box says beside its question. A leaf's answer comes last."""
    trees, place = view.trees, node.place

    def listed(numbers: Any) -> str:
        texts = [rounded(float(number), style.precision) for number in numbers]
        return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

    def amount(array: np.ndarray) -> str:
        return (
            f"{array[place] / (array[root.place] or 1):.1%}" if style.proportion else listed([array[place]])
        )

    facts = {"node": f"#{node.number}"} if style.node_ids else {}
    if style.with_stats and node.split:
        facts["gain"] = listed([trees.gain[place]])
    if style.with_stats:
        facts["cover"] = amount(trees.cover)
    if not view.is_cart:
        return facts if node.split else facts | {"leaf": listed(view.value(node))}
    assert trees.impurity is not None
    assert trees.n_rows is not None
    if style.impurity:
        facts[view.criterion] = listed([trees.impurity[place]])
    facts["samples"] = amount(trees.n_rows)
    if not view.classes:
        return facts | {"value": listed(view.value(node))}
    weight = 1.0 if style.proportion else trees.cover[place]
    facts["value"] = " ".join(listed(shares * weight) for shares in view.class_shares(node))
    return facts | ({"class": likeliest(view, node, names)} if names else {})


def _colours(view: ModelView, nodes: list[NodeView], shown: list[NodeView]) -> list[str]:
    """By a node's class and its lead, by the size of its mean, or by the sign and size of a leaf's step."""
    if len(view.classes) == 1:
        ranked = [np.sort(np.append(view.class_shares(node)[0], 0.0)) for node in shown]
        winners = [view.class_shares(node)[0].argmax() % len(PALETTE) for node in shown]
        return [_tint(PALETTE[i], each[-1] - each[-2]) for i, each in zip(winners, ranked, strict=True)]
    if view.trees.value_width > 1:
        return [_PLAIN] * len(shown)
    values = view.trees.value.ravel()
    if view.is_cart:
        means = values[[node.place for node in shown]]
        return [_tint(_RISE, (mean - means.min()) / (np.ptp(means) or 1)) for mean in means]
    largest = max(abs(values[node.place]) for node in nodes if not node.split) or 1
    steps = [values[node.place] / largest for node in shown]
    return [
        _PLAIN if node.split else _tint(_RISE if step > 0 else _FALL, abs(step))
        for node, step in zip(shown, steps, strict=True)
    ]


def _tint(colour: str, strength: float) -> str:
    return (
        "#" + bytes(round(255 - (255 - part) * 0.85 * strength) for part in bytes.fromhex(colour[1:])).hex()
    )


def _wrapped(lines: list[str]) -> list[str]:
    # A line breaks before a comparison, never between that and its threshold.
    glued = (line.replace(" <= ", " <=\0").replace(" < ", " <\0") for line in lines)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return [
        part.replace("\0", " ") for line in glued for part in textwrap.wrap(line, _LINE_CHARACTERS, **options)
    ]
