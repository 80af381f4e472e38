"""A sum of binary trees."""

from dataclasses import dataclass

import numpy as np

LEAF = -1


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees whose leaf values add up to one raw score per output.

    The nodes of all trees share each per-node array. Tree `t` owns the nodes from `tree_starts[t]` to
    `tree_starts[t + 1]`, in breadth-first order, and adds to output `t % n_outputs`. A row goes left
    when its value is at most the threshold, or is missing and `missing_left` is set.
    """

    n_features: int
    base_scores: np.ndarray  # (n_outputs,) the raw score before any tree
    tree_starts: np.ndarray  # (n_trees + 1,)
    left: np.ndarray  # index of the left child within its tree, or LEAF; the right child follows it
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray  # what the node adds to the score if it is a leaf, learning rate included
    gain: np.ndarray
    cover: np.ndarray  # sum of the hessians of the node's training rows

    @property
    def n_outputs(self) -> int:
        return len(self.base_scores)

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.n_outputs

    def equals(self, other: "Ensemble") -> bool:
        """Whether the two are the same, bit for bit."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.asarray(mine).tobytes() == np.asarray(theirs).tobytes() for mine, theirs in pairs)

    def tree_of_nodes(self) -> np.ndarray:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.tree_starts))

    def depths(self) -> np.ndarray:
        """The most splits that a row can meet in each tree."""
        depths = np.zeros(self.n_trees, np.int32)
        trees, nodes = np.arange(self.n_trees), self.tree_starts[:-1]
        while len(nodes):
            splits = self.left[nodes] != LEAF
            trees, nodes = trees[splits], nodes[splits]
            depths[trees] += 1
            left = self.tree_starts[trees] + self.left[nodes]
            trees, nodes = np.tile(trees, 2), np.concatenate([left, left + 1])
        return depths
