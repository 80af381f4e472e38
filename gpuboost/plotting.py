"""Pictures of any model. matplotlib is imported when the first is drawn."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.inspection.diagram import FAINT, TreeStyle, diagram
from gpuboost.inspection.features import FilePath
from gpuboost.inspection.graphviz import export_graphviz, to_graphviz
from gpuboost.inspection.importances import IMPORTANCE_TYPES
from gpuboost.inspection.methods import view_of
from gpuboost.inspection.rules import on_one_line, rounded
from gpuboost.model import LinearModel
from gpuboost.training.params import check_choice, check_number

__all__ = ["export_graphviz", "plot_importance", "plot_learning_curve", "plot_tree", "to_graphviz"]

_MOST_LEAVES = 64  # a whole tree of XGB's default depth
_CV_COLUMN = re.compile(r"(train|test)-(.+)-mean")


def plot_tree(booster: Any, *, ax: Any = None, fontsize: float | None = None, **options: Any) -> Any:
    """Draw one tree of a Booster or an estimator of any family, and return the axes.

    Parameters
    ----------
    tree_idx : int, default=0
        Which tree, counted as in `get_dump`. `num_trees` is its older name.
    max_depth : int, default=None
        The deepest level to draw. None is all, or as many as have up to 64 leaves.
    feature_names, class_names : sequence, default=None
        By default those seen in fit. `fmap`, the path of a feature map, also names features.
    with_stats, node_ids : bool, default=False
        Add gains and covers; add the numbers that `apply` returns.
    impurity : bool, default=True
    proportion : bool, default=False
        Give rows, covers and classes as shares.
    label : {"all", "root", "none"}, default="all"
        Which boxes name their numbers.
    precision : int, default=3
        Decimals. Small numbers, and thresholds that would look alike, get more.
    filled, rounded : bool, default=True
    rankdir : {"TB", "LR", "BT", "RL"}, default=None
        The way that the tree grows. None is downwards, or to the right if that is far easier to read.
    yes_color, no_color : str, default=None
    ax : matplotlib.axes.Axes, default=None
        By default the current axes if they are blank, else a new figure of the size that the tree needs.
    fontsize : float, default=None
        The largest size of the text, which scales with its boxes.
    """
    from gpuboost.inspection.drawing import draw_tree

    if fontsize is not None:
        check_number("fontsize", fontsize, "(0, inf)")
    view, style = view_of(booster), TreeStyle(**options)
    ax = draw_tree(diagram(view, style, _MOST_LEAVES), style, ax, fontsize)
    if (n_trees := view.trees.n_trees) > 1:
        output = f", for output {view.output_of(style.tree)}" * (view.trees.trees_per_round > 1)
        ax.set_title(f"Tree {style.tree % n_trees} of {n_trees:,}{output}")
    return ax


def plot_importance(
    booster: Any,
    ax: Any = None,
    *,
    importance_type: str | None = None,
    max_num_features: int | None = None,
    fmap: FilePath = "",
    height: float = 0.7,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = "auto",
    ylabel: str | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str | None = None,
    **bar_options: Any,
) -> Any:
    """Draw a bar for each feature in use, the largest on top, and return the axes.

    `booster` is a Booster, an estimator, or a dict of scores by name. `importance_type` is one of
    `get_score`'s: by default "weight" under XGB, while other families show their `feature_importances_`.
    `values_format` is a template such as "{v:.2f}". Other keywords go to matplotlib's `barh`.
    """
    from gpuboost.inspection.drawing import axes_for, finish_chart, plain_text

    scores, meaning = _scores_of(booster, importance_type, fmap)
    if not scores:
        raise ValueError("There are no importances to plot, since no tree of the model has a split.")
    ranked = sorted(scores, key=lambda name: -abs(scores[name]))
    if max_num_features is not None:
        ranked = ranked[: check_number("max_num_features", max_num_features, "[1, inf)", Integral)]
    names = [on_one_line(name) for name in reversed(ranked)]
    values = [float(scores[name]) for name in reversed(ranked)]

    ax = axes_for(ax, (6 + min(max(map(len, names)), 80) * 0.07, min(1.3 + 0.27 * len(names), 100)))
    bars = ax.barh(range(len(names)), values, height=height, **bar_options)
    ax.set_yticks(range(len(names)), names, **plain_text(names))
    ax.tick_params(axis="y", length=0)
    if show_values:
        texts = [
            values_format.format(v=v) if values_format else rounded(v, 3 * (abs(v) < 100)) for v in values
        ]
        ax.bar_label(bars, texts, padding=3, fontsize="small", **plain_text(texts))
    ax.margins(x=0.12)
    ax.set(xlim=xlim, ylim=ylim or (-0.7, len(names) - 0.3))
    ax.grid(False)
    if grid:
        ax.grid(axis="x", alpha=0.3)
    finish_chart(ax, title, meaning if xlabel == "auto" else xlabel, ylabel)
    return ax


def plot_learning_curve(
    source: Any, metric: str | None = None, *, ax: Any = None, title: str | None = "Learning curve"
) -> Any:
    """Draw a score against the round, with a line for each set of rows, and return the axes.

    `source` is a fitted boosting estimator, the `evals_result` that `train` filled, or the result of `cv`,
    whose folds' standard deviation is shaded. `metric` is by default the last, which early stopping watches.
    """
    from gpuboost.inspection.drawing import axes_for, finish_chart, plain_text

    curves = _curves_of(source)
    metric = list(curves)[-1] if metric is None else check_choice("metric", metric, list(curves))
    ax, lines, names = axes_for(ax, (6.4, 4.0)), [], [on_one_line(name) for name in curves[metric]]
    best = getattr(source, "best_iteration", None)
    # A model that was continued has scores only for its last rounds.
    n_scored = max(curve.shape[1] for curve in curves[metric].values())
    first = (
        max(source.get_booster().num_boosted_rounds() - n_scored, 0) if hasattr(source, "get_booster") else 0
    )
    for scores, *spreads in curves[metric].values():
        rounds = first + np.arange(len(scores))
        lines += ax.plot(rounds, scores, marker="o" if len(scores) < 20 else None, markersize=3)
        for spread in spreads:
            low, high = scores - spread, scores + spread
            ax.fill_between(rounds, low, high, color=lines[-1].get_color(), alpha=0.2, lw=0)
    if best is not None:
        lines.append(ax.axvline(best, color=FAINT, linestyle="--", linewidth=1))
        names.append(f"best: round {best}")
    # A legend would skip a name that begins with an underscore.
    legend = ax.legend(lines, [" "] * len(lines), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **plain_text([name]))
    ax.locator_params(axis="x", integer=True)
    ax.grid(alpha=0.3)
    finish_chart(ax, title, "Round", on_one_line(metric))
    ax.yaxis.label.set(**plain_text([metric]))
    return ax


def _scores_of(model: Any, kind: str | None, fmap: FilePath) -> tuple[Mapping[Any, float], str]:
    """Scores by name, and what they mean."""
    if isinstance(model, Mapping):
        return model, IMPORTANCE_TYPES.get(kind or "", "Importance")
    view = view_of(model).named(fmap)
    if kind is None and view.is_cart:
        shares = enumerate(model.feature_importances_.tolist())
        scores = {view.features.name(feature, "x[{}]"): share for feature, share in shares if share}
        return scores, "Share of the fall in impurity"
    scores = model.get_score(fmap, kind or "weight")
    if not isinstance(view.learned, LinearModel):
        return scores, IMPORTANCE_TYPES[kind or "weight"]
    if view.learned.n_outputs == 1:
        return scores, "Weight"
    return {name: np.abs(weights).sum() for name, weights in scores.items()}, "Sum of absolute weights"


def _curves_of(source: Any) -> dict[str, dict[str, np.ndarray]]:
    """By metric and by the name of the rows: a row of scores, then under `cv` a row of their deviations."""
    curves: dict[str, dict[str, np.ndarray]] = {}
    for name, of_rows in _log_of(source).items():
        for metric, scores in of_rows.items():
            curves.setdefault(metric, {})[name] = np.atleast_2d(np.asarray(scores, float).T)
    if not curves:
        raise ValueError("No scores were recorded. Pass eval_set to fit, or evals and evals_result to train.")
    return curves


def _log_of(source: Any) -> Mapping[str, Mapping[str, Any]]:
    if hasattr(source, "_learning_log"):
        source._check_fitted()
        return source._learning_log()
    table = source.scores if isinstance(source, tuple) and hasattr(source, "scores") else source
    if not hasattr(table, "keys"):
        raise TypeError(
            "Expected a boosting estimator, the evals_result that train filled, or the result of cv, got "
            f"{type(source).__name__}."
        )
    if all(isinstance(table[key], Mapping) for key in table):
        return table
    log: dict[str, dict[str, Any]] = {}
    for match in filter(None, (_CV_COLUMN.fullmatch(str(key)) for key in table)):
        columns = table[match[0]], table[f"{match[1]}-{match[2]}-std"]
        log.setdefault(match[1], {})[match[2]] = np.column_stack(columns)
    return log
