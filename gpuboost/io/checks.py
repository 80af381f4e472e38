"""Checking what a file claims. The compiled loops trust a model, and would follow a bad index anywhere."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from gpuboost.data.limits import MAX_CATEGORIES
from gpuboost.model import LEAF, Ensemble

# What parsers and look-ups raise when a document has other contents than they expect.
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    struct.error,
    zipfile.BadZipFile,
)
_NOT_A_TREE = "a tree has a cycle, or a node with two parents or none"


class ModelFileError(ValueError):
    """A model file or a pickle is damaged, of a newer format, or of a model that gpuboost cannot run."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Whatever is wrong with the contents becomes a ModelFileError that names `what`."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        cause = error.__cause__ if isinstance(error, ModelFileError) else error
        fault = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause).rstrip(".")
        raise ModelFileError(f"Cannot load {what}: {fault}.") from cause


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def of_type(value: Any, kind: Any, name: str) -> Any:
    require(isinstance(value, kind), f"{name} has the wrong type, {type(value).__name__}")
    return value


def count(value: Any, name: str, least: int = 0, most: int = 2**31 - 1) -> int:
    require(type(value) is int and least <= value <= most, f"{name} is {value!r}, not in [{least}, {most}]")
    return value


def array(value: Any, name: str, dtype: Any, *shape: int | None) -> np.ndarray:
    """`value`, if it is an array of that shape, where None is any length. A `dtype` of None is any too."""
    found = np.asarray(of_type(value, np.ndarray, name))
    require(dtype is None or found.dtype == dtype, f"{name} holds {found.dtype}, not {np.dtype(dtype)}")
    require(
        found.ndim == len(shape)
        and all(n in (None, size) for n, size in zip(shape, found.shape, strict=True)),
        f"{name} has shape {found.shape}, not {shape}",
    )
    return found


def all_below(values: np.ndarray, stop: Any) -> bool:
    return bool(((values >= 0) & (values < stop)).all())


def check_trees(trees: Ensemble, n_categories: dict[int, int]) -> None:
    """That every walk ends at a leaf of its own tree. `n_categories` is by column. Shapes must fit."""
    starts, n_nodes = trees.tree_starts, len(trees.left)
    require(
        len(starts) and starts[0] == 0 and starts[-1] == n_nodes and (starts[1:] > starts[:-1]).all(),
        f"tree_starts does not ascend from 0 to the number of nodes, {n_nodes}",
    )
    require(trees.n_trees % trees.trees_per_round == 0, "the last round lacks the trees of some outputs")
    require(all_below(trees.feature, trees.n_features), "a node's feature is out of range")
    require(not np.isnan(trees.threshold).any(), "a threshold is NaN")

    splits = np.flatnonzero(trees.left != LEAF)
    owners = trees.tree_of_nodes()[splits]
    children = starts[owners] + trees.left[splits]
    require(all_below(trees.left[splits], np.diff(starts)[owners] - 1), "a child index is out of range")
    is_reached = np.zeros(n_nodes, bool)
    is_reached[starts[:-1]] = is_reached[children] = is_reached[children + 1] = True
    require(is_reached.all() and n_nodes == trees.n_trees + 2 * len(splits), _NOT_A_TREE)
    # Each node now has one parent, so the way down from the roots ends. It misses any cycle.
    require(sum(len(nodes) for nodes, _, _ in trees.levels()) == len(splits), _NOT_A_TREE)
    if trees.n_categories is not None and trees.categories is not None:
        _check_sets(trees, trees.n_categories, trees.categories, n_categories)


def _check_sets(trees: Ensemble, sizes: np.ndarray, codes: np.ndarray, n_categories: dict[int, int]) -> None:
    require(
        all_below(sizes, MAX_CATEGORIES + 1) and sizes.sum(dtype=np.int64) == len(codes),
        "n_categories does not add up to the length of categories",
    )
    require(not sizes[trees.left == LEAF].any(), "a leaf has categories")
    owners = np.arange(len(sizes)).repeat(sizes)
    features, places = np.unique(trees.feature[owners], return_inverse=True)
    stops = np.array([n_categories.get(feature, 0) for feature in features.tolist()], np.int64)
    require(all_below(codes, stops[places]), "a split names a category that its column does not have")
    require(((np.diff(codes) > 0) | (np.diff(owners) > 0)).all(), "a split's categories do not ascend")
