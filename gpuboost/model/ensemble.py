"""A sum of binary trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

LEAF = -1
_PER_NODE = ("left", "feature", "threshold", "missing_left", "value", "gain", "cover", "n_rows", "impurity")


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees whose leaf values add up to one raw score per output.

    The nodes of all trees share each per-node array. Tree `t` owns the nodes from `tree_starts[t]` to
    `tree_starts[t + 1]`, and the first is its root. A row goes left when its value is at most the threshold,
    or is missing and `missing_left` is set.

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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The trees of all `parts`, with the base scores of the first."""
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(np.diff(part.tree_starts) for part in parts)])
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays()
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

    def trees(self, first: int, stop: int) -> Self:
        """The trees from `first` to `stop`, as views of these arrays."""
        starts = self.tree_starts[first : stop + 1]
        arrays = {name: array[starts[0] : starts[-1]] for name, array in self._arrays().items()}
        return replace(self, tree_starts=starts - starts[0], **arrays)

    def tree_of_nodes(self) -> np.ndarray:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_starts))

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

    def collapsed(self, becomes_leaf: np.ndarray) -> Self:
        """These trees with the marked nodes as leaves, and without the nodes below those."""
        if not (becomes_leaf & (self.left != LEAF)).any():
            return self
        is_kept = np.ones(len(self.left), bool)
        for nodes, left, _ in self.levels():
            is_kept[left] = is_kept[left + 1] = is_kept[nodes] & ~becomes_leaf[nodes]
        n_before = np.concatenate([[0], np.cumsum(is_kept)])
        roots, splits = self.tree_starts[self.tree_of_nodes()], (self.left != LEAF) & ~becomes_leaf
        arrays = self._arrays() | {
            "left": np.where(splits, n_before[roots + self.left] - n_before[roots], LEAF)
        }
        arrays |= {
            name: np.where(splits, arrays[name], 0)
            for name in ("feature", "threshold", "missing_left", "gain")
        }
        kept: dict[str, Any] = {
            name: array[is_kept].astype(getattr(self, name).dtype) for name, array in arrays.items()
        }
        return replace(self, tree_starts=n_before[self.tree_starts], **kept)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name in _PER_NODE if (array := getattr(self, name)) is not None}
