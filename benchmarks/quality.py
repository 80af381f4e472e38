"""Scores of predictions on held-out rows, computed alike for every library."""

import numpy as np

QUANTILE = 0.9
HIGHER_IS_BETTER = {"NDCG@10"}


def _ndcg_at_10(y: np.ndarray, predictions: np.ndarray) -> float:
    queries = y[:, 1].astype(np.int64)
    ranks = np.arange(len(queries)) - np.searchsorted(queries, queries)
    gains, discounts = 2.0 ** y[:, 0] - 1, (ranks < 10) / np.log2(ranks + 2)
    found, best = (
        np.bincount(queries, gains[np.lexsort([-by, queries])] * discounts) for by in (predictions, gains)
    )
    return np.mean(found[best > 0] / best[best > 0])


_METRICS = {
    "log loss": lambda y, shares: -np.log(shares[np.arange(len(y)), y].clip(1e-15)).mean(),
    "error": lambda y, shares: np.mean(shares.argmax(axis=1) != y),
    "RMSE": lambda y, values: np.sqrt(np.mean((values - y) ** 2)),
    "pinball": lambda y, values: np.mean((QUANTILE - (y < values)) * (y - values)),
    "NDCG@10": _ndcg_at_10,
}


def usual_metric(y: np.ndarray) -> str:
    return "NDCG@10" if y.ndim == 2 else "log loss" if y.dtype.kind == "i" else "RMSE"


def score(metric: str, y: np.ndarray, predictions: np.ndarray) -> float:
    """`predictions` are values, or the classes' probabilities. Those of two classes may be one column."""
    predictions = np.asarray(predictions, np.float64)
    if y.dtype.kind == "i" and predictions.ndim == 1:
        predictions = np.column_stack([1 - predictions, predictions])
    return float(_METRICS[metric](y, predictions))
