"""Running the rounds of AdaBoost and gradient boosting a batch at a time, so that the host seldom waits."""

from collections.abc import Callable, Iterator

from gpuboost.backends.interface import Backend
from gpuboost.model import Ensemble
from gpuboost.training.cart import CartGrower


def affordable_rounds(backend: Backend, grower: CartGrower, trees_per_round: int, is_watched: bool) -> int:
    """The rounds in a batch. Running ahead of a stop rule or a progress bar pays only if it spares waits."""
    spares_waits = backend.is_asynchronous and grower.is_fixed
    return grower.capacity // trees_per_round if spares_waits or not is_watched else 1


def run_in_batches(
    backend: Backend, grower: CartGrower, run_round: Callable[[], None], n_rounds: int, batch_rounds: int
) -> Iterator[Ensemble]:
    """Yield the trees of each batch. The caller must read all else about it before asking for the next."""
    for number in range(n_rounds):
        # The first round runs directly, so that every kernel is loaded before a round is recorded.
        if number == 1 and grower.is_fixed:
            run_round = backend.record(run_round)
        run_round()
        if (number + 1) % batch_rounds == 0 or number + 1 == n_rounds:
            yield grower.take_trees()
