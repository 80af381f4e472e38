"""A sum of binary trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

LEAF = -1
_PER_NODE = "left feature threshold missing_left value gain cover n_rows impurity n_categories".split()
_OF_CATEGORIES = ("n_categories", "categories")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees whose leaf values add up to one raw score per output.

    The nodes of all trees share each per-node array. Tree `t` owns the nodes from `tree_starts[t]` to
    `tree_starts[t + 1]`, and the first is its root. A row goes left when its value is at most the threshold,
    or is missing and `missing_left` is set.

    A split with `n_categories` above 0 has no threshold. It owns that many of `categories`, in the order of
    the nodes: the ascending codes that go right. Other codes go left, and missing values as above.

    If `value` is 1-D, tree `t` adds to output `t % n_outputs`. If it is 2-D, every tree adds to all outputs.
    """

    n_features: int
    base_scores: np.ndarray  # (n_outputs,) the raw score before any tree
    tree_starts: np.ndarray  # (n_trees + 1,)
    left: np.ndarray  # index of the left child within its tree, or LEAF; the right child follows it
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray  # what the node adds to the score if it is a leaf, learning rate included
    gain: np.ndarray  # for CART, the fall in weighted impurity
    cover: np.ndarray  # sum of the hessians of the node's training rows; for CART, of their weights
    n_rows: np.ndarray | None = None  # only for CART
    impurity: np.ndarray | None = None
    n_categories: np.ndarray | None = None  # int32; None unless some split is by category
    categories: np.ndarray | None = None  # int32

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The trees of all `parts`, with the base scores of the first."""
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(np.diff(part.tree_starts) for part in parts)])
        names = list(parts[0].node_arrays())
        if any(part.categories is not None for part in parts):
            parts, names = [part._with_category_arrays() for part in parts], [*names, *_OF_CATEGORIES]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in names
        }
        return replace(parts[0], tree_starts=np.cumsum(sizes), **arrays)

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def value_width(self) -> int:
        return self.value.shape[1] if self.value.ndim == 2 else 1

    @property
    def trees_per_round(self) -> int:
        return self.n_outputs // self.value_width

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    def equals(self, other: "Ensemble") -> bool:
        """Whether the two are the same, bit for bit."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.asarray(mine).tobytes() == np.asarray(theirs).tobytes() for mine, theirs in pairs)

    def category_starts(self) -> np.ndarray:
        """Where each node's codes begin in `categories`, and where the last node's end."""
        counts = np.zeros(len(self.left), np.int64) if self.n_categories is None else self.n_categories
        return np.concatenate([[0], np.cumsum(counts)])

    def trees(self, first: int, stop: int) -> Self:
        """The trees from `first` to `stop`, as views of these arrays."""
        starts = self.tree_starts[first : stop + 1]
        arrays = {name: array[starts[0] : starts[-1]] for name, array in self.node_arrays().items()}
        codes = None
        if self.categories is not None:
            codes = self.categories[slice(*self.category_starts()[starts[[0, -1]]])]
        return replace(self, tree_starts=starts - starts[0], **arrays)._with_codes(codes)

    def tree_of_nodes(self) -> np.ndarray:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_starts))

    def by_output(self, n_parallel_trees: int) -> np.ndarray:
        """The trees in XGBoost's order: (n_boosting_rounds, trees_per_round, n_parallel_trees)."""
        return np.arange(self.n_trees).reshape(-1, n_parallel_trees, self.trees_per_round).swapaxes(1, 2)

    def levels(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """From the roots down, for each depth: the nodes that split, their left children, and their trees."""
        trees, nodes = np.arange(self.n_trees), self.tree_starts[:-1]
        while (splits := self.left[nodes] != LEAF).any():
            trees, nodes = trees[splits], nodes[splits]
            left = self.tree_starts[trees] + self.left[nodes]
            yield nodes, left, trees
            trees, nodes = trees.repeat(2), np.stack([left, left + 1], axis=1).ravel()

    def depths(self) -> np.ndarray:
        """The most splits that a row can meet in each tree."""
        depths = np.zeros(self.n_trees, np.int32)
        for depth, (_, _, trees) in enumerate(self.levels(), start=1):
            depths[trees] = depth
        return depths

    def _with_codes(self, codes: np.ndarray | None) -> Self:
        if codes is None or len(codes) == 0:
            return replace(self, n_categories=None, categories=None)
        return replace(self, categories=codes)

    def _with_category_arrays(self) -> Self:
        if self.categories is not None:
            return self
        return replace(
            self, n_categories=np.zeros_like(self.left, np.int32), categories=np.empty(0, np.int32)
        )

    def node_arrays(self) -> dict[str, Any]:
        return {name: array for name in _PER_NODE if (array := getattr(self, name)) is not None}
