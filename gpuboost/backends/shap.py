"""Exact path-dependent SHAP values, as an integral. docs/internals.md derives it.

Results are laid out as XGBoost's: (n_rows, n_outputs, n_features + 1), where the last entry is the expected
value. Interactions have that last axis twice.
"""

import numpy as np

from gpuboost.backends.arrays import is_on_device, placed_like
from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.paths import N_POINTS, Integral, Paths, count_cells, paths_of, quadrature
from gpuboost.backends.predict import PackedTrees, pack_trees
from gpuboost.backends.tables import kind_of
from gpuboost.model import Ensemble

_CHUNK_CELLS = 2**23  # of the working arrays, beside the result
_SUM_BITS = 52  # for the most that the trees can add up to; interactions may be some times that


def shap_values(backend: Backend, table: Array, trees: Ensemble, rounds: range, has_pairs: bool) -> Array:
    """The values of the trees of `rounds`, or with `has_pairs` their interactions. Placed as the table is."""
    packed, n_axes = pack_trees(trees, table.dtype, rounds), 1 + has_pairs
    xp, features, n_used = backend.xp if is_on_device(table) else np, packed.features, packed.n_used_features
    result = xp.zeros((len(table), trees.n_outputs, *[trees.n_features + 1] * n_axes), np.float64)
    integral = _integral(trees, paths_of(trees), packed, rounds, has_pairs)
    step = max(1, _CHUNK_CELLS // (count_cells(n_used, has_pairs) * trees.n_outputs))
    on_used = packed._replace(features=np.arange(n_used, dtype=np.int32))
    uses_all = n_used == trees.n_features
    places = (slice(n_used),) * n_axes if uses_all else np.ix_(*[features] * n_axes)
    for first in range(0, len(table) if rounds else 0, step):
        rows, values = table[first : first + step], result[first : first + step]
        if xp is backend.xp:
            backend.add_contributions(rows, packed, integral, values)
            continue
        # Between the host and a GPU, only the features that the trees use travel.
        rows = rows if uses_all and isinstance(rows, np.ndarray) else kind_of(rows).dense_columns(features)
        of_used = backend.zeros((*values.shape[:2], *[n_used] * n_axes), np.float64)
        backend.add_contributions(backend.upload(rows), on_used, integral, of_used)
        values[:, :, *places] = backend.download(of_used)
    result[:, :, *[-1] * n_axes] = xp.asarray(expected_values(trees, rounds))
    return placed_like(result, table)


def path_contributions(backend: Backend, table: Array, trees: Ensemble, rounds: range) -> Array:
    """Saabas's approximation: each split on a row's own path is credited with its change in the mean."""
    packed, paths, width = pack_trees(trees, table.dtype, rounds), paths_of(trees), trees.value_width
    result = np.zeros((len(table), trees.n_outputs, trees.n_features + 1))
    step = max(1, _CHUNK_CELLS // max(len(packed.roots), 1))
    for first in range(0, len(table), step):
        leaves = backend.download(backend.apply(table[first : first + step], packed))
        for tree, root in enumerate(packed.roots):
            part = result[first : first + step, tree * width % trees.n_outputs :][:, :width]
            rows, nodes = np.arange(len(part)), root + leaves[tree]
            while len(rows := rows[nodes != root]):
                children = nodes[nodes != root]
                nodes = paths.parents[children]
                part[rows, :, trees.feature[nodes]] += paths.means[children] - paths.means[nodes]
    result[:, :, -1] = expected_values(trees, rounds)
    return placed_like(result, table)


def expected_values(trees: Ensemble, rounds: range) -> np.ndarray:
    """The raw scores of a row of which nothing is known, (n_outputs,)."""
    means = paths_of(trees).means[trees.tree_starts[:-1]].reshape(trees.n_rounds, trees.n_outputs)
    return trees.base_scores + means[rounds.start : rounds.stop].sum(axis=0)


def _integral(trees: Ensemble, paths: Paths, packed: PackedTrees, rounds: range, has_pairs: bool) -> Integral:
    chosen = slice(rounds.start * trees.trees_per_round, rounds.stop * trees.trees_per_round)
    n_passes = -(-int(paths.n_path_features[chosen].max(initial=1)) // (2 * N_POINTS))
    exponent = max(int(np.frexp(paths.largest_values[chosen].sum())[1]), -900)
    scale, n_edges = 2.0 ** (_SUM_BITS - exponent), int(np.diff(trees.tree_starts)[chosen].max(initial=1)) - 1
    return Integral(paths.edges, *quadrature(n_passes), scale, n_passes, packed.depth + 1, n_edges, has_pairs)
