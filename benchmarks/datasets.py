"""Generated tables. Each is called with the share of its full size that is wanted."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

TRAIN_ROWS_PER_TEST_ROW = 4
MIN_ROWS = 200
_NARROW = 64  # features; a table this narrow is shrunk by its rows alone
_BLOCK_ROWS = 2**14
_N_TERMS = 12


class Split(NamedTuple):
    """y holds integer classes, float values, or two columns: a relevance and a query."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    @property
    def n_classes(self) -> int:
        return int(self.y.max()) + 1 if self.y.dtype.kind == "i" else 0


@dataclass(frozen=True)
class Generated:
    """Normal float32 features, and noisy labels from a nonlinear function of some of them."""

    n_rows: int
    n_features: int
    n_classes: int = 2  # 0 for regression
    missing: float = 0.0  # the share of cells
    is_rounded: bool = False  # to whole numbers, which leaves about nine values in a column
    is_sorted: bool = False  # by the column that matters most
    test_share: float = 1 / TRAIN_ROWS_PER_TEST_ROW  # held-out rows for each training row
    frame: str | None = None  # "pandas" or "polars", for a data frame of float64

    def shape(self, scale: float) -> tuple[int, int]:
        """About `scale` times the cells. A wide table loses columns too, as they set the cost of a node."""
        n_features = max(min(self.n_features, _NARROW), round(self.n_features * math.sqrt(scale)))
        n_rows = scale * self.n_rows * self.n_features / n_features
        return max(MIN_ROWS, int(float(f"{n_rows:.3g}"))), n_features

    def __call__(self, scale: float) -> Split:
        (n_rows, n_features), n_scores = self.shape(scale), max(1, self.n_classes)
        X = np.empty((n_rows + int(n_rows * self.test_share), n_features), np.float32)
        y = np.empty(len(X), np.int32 if self.n_classes else np.float32)
        rng = np.random.default_rng(0)
        informative = rng.permutation(n_features)[: min(n_features * 3 // 4, _NARROW)]
        columns = rng.choice(informative, (4, n_scores, _N_TERMS))
        weights = rng.standard_normal((n_scores, _N_TERMS)) / np.sqrt(np.arange(1, _N_TERMS + 1))

        def fill(start: int) -> None:
            rng, rows = np.random.default_rng([1, start]), slice(start, start + _BLOCK_ROWS)
            block = rng.standard_normal(dtype=np.float32, out=X[rows])
            if self.is_rounded:
                np.rint(block, out=block)
            a, b, c, d = (block[:, chosen] for chosen in columns)
            scores = ((np.sin(2 * a) + np.tanh(b * c) + (d > 0.5) * b) * weights).sum(axis=2)
            scores += rng.gumbel(size=scores.shape)
            y[rows] = scores.argmax(axis=1) if self.n_classes else scores[:, 0]
            if self.missing:
                block[rng.random(block.shape) < self.missing] = np.nan

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, range(0, len(X), _BLOCK_ROWS)))
        train = X[:n_rows, columns[0, 0, 0]].argsort() if self.is_sorted else slice(n_rows)
        return Split(self._framed(X[train]), y[train], self._framed(X[n_rows:]), y[n_rows:])

    def _framed(self, X: np.ndarray) -> Any:
        if self.frame is None:
            return X
        columns = {f"x{index}": column.astype(np.float64) for index, column in enumerate(X.T)}
        return import_module(self.frame).DataFrame(columns)


class GeneratedQueries(Generated):
    """The same with the class as a relevance, in queries of about 100 rows."""

    def __call__(self, scale: float) -> Split:
        X, y, X_test, y_test = super().__call__(scale)
        return Split(X, _with_queries(y), X_test, _with_queries(y_test))


def _with_queries(relevance: np.ndarray) -> np.ndarray:
    sizes = np.ceil(np.random.default_rng(0).lognormal(4.3, 0.8, len(relevance)))
    queries = np.searchsorted(sizes.cumsum(), np.arange(len(relevance)), side="right")
    return np.column_stack([relevance, queries]).astype(np.float32)


@dataclass(frozen=True)
class GeneratedWords:
    """A CSR matrix of word counts, with common and rare words. The commonest decide between two classes."""

    n_rows: int
    n_features: int
    n_stored: int  # in each row

    def __call__(self, scale: float) -> Split:
        from scipy.sparse import csr_matrix

        n_rows, rng = max(MIN_ROWS, round(scale * self.n_rows)), np.random.default_rng(0)
        shape = (n_rows + n_rows // TRAIN_ROWS_PER_TEST_ROW, self.n_stored)
        # A row has one word from each of these ranges, whose widths grow as Zipf's law has them.
        edges = np.geomspace(self.n_features / 200, self.n_features * 1.005, self.n_stored + 1)
        edges = np.rint(edges - edges[0]).astype(np.int32)
        words = rng.integers(edges[:-1], edges[1:], shape, np.int32)
        counts = rng.geometric(0.5, shape).astype(np.float32)
        starts = np.arange(shape[0] + 1) * self.n_stored
        X = csr_matrix((counts.ravel(), words.ravel(), starts), (shape[0], self.n_features))
        weights = rng.standard_normal(self.n_features) * np.exp(-np.arange(self.n_features) / 200)
        scores = X @ weights + rng.logistic(size=shape[0])
        y = (scores > np.median(scores)).astype(np.int32)
        return Split(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])
