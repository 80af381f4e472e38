"""A tree in Graphviz's DOT language."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TextIO

from gpuboost.inspection.diagram import FAINT, TreeStyle, diagram
from gpuboost.inspection.features import FilePath
from gpuboost.inspection.methods import view_of
from gpuboost.io.files import write_text

Attributes = Mapping[str, Any]


def to_graphviz(
    booster: Any,
    *,
    condition_node_params: Attributes | None = None,
    leaf_node_params: Attributes | None = None,
    **options: Any,
) -> Any:
    """One tree of any model as a `graphviz.Source`, which a notebook shows and `render` saves.

    It takes the options of `plot_tree`. The two dicts are Graphviz's attributes for splits and for leaves,
    and any other keyword is one for the graph.
    """
    from graphviz import Source

    style = {each.name: options.pop(each.name) for each in fields(TreeStyle) if each.name in options}
    return Source(_dot(booster, TreeStyle(**style), options, condition_node_params, leaf_node_params))


def export_graphviz(
    decision_tree: Any,
    out_file: FilePath | TextIO | None = None,
    *,
    rotate: bool = False,
    leaves_parallel: bool = False,
    special_characters: bool = False,
    fontname: str = "helvetica",
    **options: Any,
) -> str | None:
    """scikit-learn's name for DOT text, which is returned or written. It takes the options of `plot_tree`.

    `rotate` grows the tree to the right, `leaves_parallel` puts all leaves in a line, and
    `special_characters` writes "≤" for "<=".
    """
    if rotate:
        options["rankdir"] = "LR"
    style, font = TreeStyle(**options), {"fontname": fontname}
    text = _dot(decision_tree, style, {}, font, font, leaves_parallel, "≤" if special_characters else "<=")
    if out_file is None:
        return text
    write_text(out_file, text)
    return None


def _dot(
    model: Any,
    style: TreeStyle,
    of_graph: Attributes,
    of_splits: Attributes | None,
    of_leaves: Attributes | None,
    aligns_leaves: bool = False,
    at_most: str = "<=",
) -> str:
    boxes = diagram(view_of(model), style)
    shape = {"shape": "box", "style": "filled,rounded" if style.rounded else "filled", "color": FAINT}
    font = {"fontname": (of_splits or {}).get("fontname", "helvetica")}
    lines = [
        f"graph {_listed({'rankdir': style.direction, 'ordering': 'out', **of_graph})}",
        f"node {_listed(shape | font)}",
        f"edge {_listed(font | {'fontsize': 11})}",
    ]
    for number, box in boxes.items():
        heading = [f" {at_most} ".join(f" {line}".rsplit(" <= ", 1))[1:] for line in box.heading]
        label = r"\n".join(map(_as_text, heading + box.details))
        given = (of_leaves if box.is_leaf else of_splits) or {}
        lines.append(f"{number} {_listed({'label': label, 'fillcolor': box.colour, **given})}")
        lines += [
            f"{number} -> {target} {_listed({'label': f' {text} ', 'color': colour, 'fontcolor': colour})}"
            for target, text, colour in box.arrows
        ]
    if aligns_leaves:
        lines.append(f"{{ rank=same; {'; '.join(str(n) for n, box in boxes.items() if not box.arrows)} }}")
    return "digraph {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"


def _as_text(line: str) -> str:
    """Graphviz would read backslashes as commands, and HTML's entities even outside HTML."""
    return line.replace("\\", "\\\\").replace("&", "&amp;")


def _listed(attributes: Attributes) -> str:
    quoted = {key: str(value).replace('"', r"\"") for key, value in attributes.items()}
    return "[" + ", ".join(f'{key}="{value}"' for key, value in quoted.items()) + "]"
