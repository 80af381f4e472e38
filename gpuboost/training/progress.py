"""The progress bar that `verbose` turns on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(total: int, unit: str, verbose: bool | int | None) -> Iterator[Callable[..., None]]:
    """Yields `advance(n_steps, **metrics)`. The bar shows the latest metrics and the time left."""
    if not verbose:
        yield lambda n_steps, **metrics: None
        return
    # Even a hidden bar starts a thread and fixes how `multiprocessing` starts processes.
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit) as bar:

        def advance(n_steps: int, **metrics: float) -> None:
            bar.set_postfix({name: f"{value:.5g}" for name, value in metrics.items()}, refresh=False)
            bar.update(n_steps)

        yield advance


def write_above_bar(text: str) -> None:
    from tqdm.auto import tqdm

    tqdm.write(text, end="")
