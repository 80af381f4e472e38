"""A small fit and a prediction with a known result, which a GPU must reproduce before it is trusted.

The inputs come from integer arithmetic, so they are the same on any machine. Their shapes select the kernels
that a default fit to a float32 table compiles anyway.
"""

import hashlib

import numpy as np

from gpuboost.backends.binning import FIRST_CUT, N_CUTS, CutSample
from gpuboost.backends.grower import Grower, Problem
from gpuboost.backends.interface import Backend
from gpuboost.backends.keys import to_keys
from gpuboost.backends.layout import (
    EVERY_ROW,
    FEATURE,
    N_STATS,
    Array,
    Columns,
    GrowParams,
    Loss,
    Page,
    Targets,
)
from gpuboost.backends.paging import Pages
from gpuboost.backends.predict import pack_trees
from gpuboost.model import LEAF, Ensemble

KNOWN_DIGEST = "1b2a44de2d1cf4aa"  # the CPU backend's, as tests/backends/test_known_answer.py checks

_N_ROWS, _N_FEATURES = 3000, 20  # several blocks share the root, and the smallest nodes have a few rows
_N_BINS = 63
_N_ROUNDS = 3  # one runs directly, and a graph replays the others
_RULES = GrowParams(
    seed=1,
    max_depth=5,
    learning_rate=0.5,
    reg_lambda=1.0,
    reg_alpha=0.0,
    max_step=np.inf,
    min_child_weight=1.0,
    gamma=0.0,
    noise_gain=1e-6,
    finest_shift=24,
    row_threshold=EVERY_ROW,
    features_per_tree=_N_FEATURES,
    features_per_level=_N_FEATURES,
    features_per_node=_N_FEATURES,
)


def gives_known_answer(backend: Backend) -> bool:
    return digest_on(backend) == KNOWN_DIGEST


def digest_on(backend: Backend) -> str:
    """Of the training rows' raw scores, which depend on every split and leaf, and of a prediction."""
    values = np.frombuffer(hashlib.shake_128().digest(_N_ROWS * _N_FEATURES), np.uint8).reshape(_N_ROWS, -1)
    table = np.where(values % 16 == 0, np.float32("nan"), values)
    labels = values[:, ::6].sum(axis=1) > 400.0 + values[:, -1]
    trees = pack_trees(_stumps(), table.dtype, range(_N_FEATURES))
    results = _fit(backend, table, labels), backend.predict(table, trees)
    return hashlib.sha256(b"".join(backend.download(each).tobytes() for each in results)).hexdigest()[:16]


def _bin(backend: Backend, table: np.ndarray) -> tuple[Page, np.ndarray]:
    """The page, and each feature's first cell."""
    found = backend.zeros((_N_FEATURES, FIRST_CUT + _N_BINS - 1), np.int32)
    backend.cut_columns(CutSample(table), np.arange(_N_FEATURES), _N_BINS, None, found)
    ends = to_keys(np.array([np.inf, np.nan], np.float32))
    cuts = [np.append(row[FIRST_CUT:][: row[N_CUTS]], ends) for row in backend.download(found)]
    offsets = np.cumsum([0, *map(len, cuts)], dtype=np.int32)
    width = backend.tile_width(_N_FEATURES, _N_BINS + 1, N_STATS)
    tiles = backend.zeros((-(-_N_FEATURES // width), _N_ROWS, width), np.uint8)
    page = Page(tiles, backend.zeros((_N_FEATURES, _N_ROWS), np.uint8), _N_ROWS, first_row=0)
    backend.fill_page(page, table, np.concatenate(cuts), offsets)
    return page, offsets


def _fit(backend: Backend, table: np.ndarray, labels: np.ndarray) -> Array:
    page, offsets = _bin(backend, table)
    features = np.zeros(_N_FEATURES, FEATURE)
    features["category_cell"] = -1
    pages, scores = Pages.of(page), backend.zeros((1, _N_ROWS), np.float64)
    problem = Problem(pages, 1, [(pages, scores)], Columns(offsets, features, np.empty(0, bool)))
    grower = Grower(backend, problem, _RULES)
    targets = Targets(backend.upload(labels.astype(np.float64)), backend.zeros((0,), np.float64), scores)
    for _ in range(_N_ROUNDS):
        backend.compute_gradients(Loss.LOGISTIC, targets, grower.stats)
        grower.grow_round()
    grower.take_nodes()  # waits for the graph, which keeps none of its arrays alive
    return scores


def _stumps() -> Ensemble:
    """One for each feature."""
    nodes = np.arange(3 * _N_FEATURES)
    return Ensemble(
        _N_FEATURES,
        base_scores=np.zeros(1),
        tree_starts=np.arange(0, len(nodes) + 1, 3),
        left=np.where(nodes % 3 == 0, 1, LEAF),
        feature=nodes // 3,
        threshold=nodes * 4.0,
        missing_left=nodes % 2 == 0,
        value=nodes**2 / 7,
        gain=np.zeros(len(nodes)),
        cover=np.ones(len(nodes)),
    )
