"""The time of a tree on pages in the system's cache, beside the same rows in memory."""

import statistics
from collections.abc import Callable
from time import perf_counter

import numpy as np

import gpuboost
from benchmarks.datasets import Generated

_TABLE = Generated(1_000_000, 200, test_share=0)
_N_BATCHES, _N_ROUNDS = 20, 10


class _Batches(gpuboost.DataIter):
    def __init__(self, X: np.ndarray, y: np.ndarray) -> None:
        super().__init__()
        self._batches = list(zip(np.split(X, _N_BATCHES), np.split(y, _N_BATCHES), strict=True))

    def reset(self) -> None:
        self._left = iter(self._batches)

    def next(self, input_data: Callable[..., None]) -> bool:
        if batch := next(self._left, None):
            input_data(data=batch[0], label=batch[1])
        return batch is not None


def main() -> None:
    X, y, _, _ = _TABLE(1.0)
    matrices = [gpuboost.QuantileDMatrix(X, y), gpuboost.ExtMemQuantileDMatrix(_Batches(X, y))]
    print("| Depth | In memory, ms | Paged, ms | Ratio |\n|---|---|---|---|")
    for depth in (6, 8):
        boosters = [gpuboost.Booster({"objective": "binary:logistic", "max_depth": depth}) for _ in matrices]
        seconds: list[list[float]] = [[], []]
        for _ in range(1 + _N_ROUNDS):  # the first also bins
            for booster, matrix, own in zip(boosters, matrices, seconds, strict=True):
                start = perf_counter()
                booster.update(matrix)
                own.append(perf_counter() - start)
        whole, paged = (statistics.median(own[1:]) for own in seconds)
        print(f"| {depth} | {1e3 * whole:.0f} | {1e3 * paged:.0f} | {paged / whole:.2f} |")


if __name__ == "__main__":
    main()
