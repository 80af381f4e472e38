"""Grouping models by their predictions, with scikit-learn's K-means made repeatable."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from threadpoolctl import ThreadpoolController

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Array

_STEPS = 2**12  # of a probability; squared distances in these units are whole numbers that float64 holds
_MAX_COORDINATES = 2**18  # bounds the memory and time of K-means on large tables
_N_STARTS = 10
_thread_pools = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds


def to_point(backend: Backend, probabilities: Array) -> np.ndarray:
    """A model's probabilities, (n_rows, n_classes), as the coordinates that are clustered."""
    if probabilities.shape[1] == 2:
        probabilities = probabilities[:, 1:]  # the other column says the same
    spaced = probabilities[:: -(-probabilities.size // _MAX_COORDINATES)]
    return backend.download(backend.xp.rint(spaced * _STEPS).astype(np.uint16)).ravel()


def cluster(points: Sequence[np.ndarray], n_clusters: int, seed: int) -> np.ndarray:
    """Each point's cluster, numbered by first appearance. There are no more clusters than distinct points."""
    n_clusters = min(n_clusters, len({point.tobytes() for point in points}))
    whole = np.array(points, np.float64)

    def first_centres(centred: np.ndarray, n_centres: int, random_state: np.random.RandomState) -> np.ndarray:
        # Candidates often tie. Among whole numbers, the rounding of a machine's BLAS cannot pick the winner.
        return centred[kmeans_plusplus(whole, n_centres, random_state=random_state)[1]]

    # With more threads, the order of K-means' float sums changes from run to run.
    with _thread_pools().limit(limits=1):
        labels = (
            KMeans(n_clusters, init=first_centres, n_init=_N_STARTS, random_state=seed).fit(whole).labels_
        )
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[labels]
