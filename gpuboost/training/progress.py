"""The progress bar that `verbose` turns on."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(total: int, unit: str, verbose: bool | int | None) -> Any:
    """A context manager whose `update(n)` counts finished steps. It shows nothing unless `verbose`."""
    return tqdm(total=total, unit=unit, disable=not verbose)
