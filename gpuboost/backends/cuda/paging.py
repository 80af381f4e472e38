"""Streaming stored pages through the device."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.layout import Array, Page


def pinned_copy(array: Array) -> np.ndarray:
    return array.get(out=runtime.unpooled_pinned_array(array.size, array.dtype).reshape(array.shape))


def stream_pages(
    stored: Iterator[np.ndarray], outlines: Sequence[Page], features: np.ndarray | None
) -> Iterator[Page]:
    """Two buffers take turns: a second stream fills one while the caller's kernels read the other.

    caller's stream   | page 0 | page 1 | page 2 |
    copies   | page 0 | page 1 | page 2 |
    """
    xp, part = runtime.array_module(), "tiles" if features is None else "columns"
    n_tiles, _, width = outlines[0].tiles.shape
    per_row = n_tiles * width if features is None else len(outlines[0].columns)
    size = per_row * max(page.n_rows for page in outlines)
    buffers = [xp.empty(size, outlines[0].tiles.dtype) for _ in outlines[:2]]
    work, copies = runtime.current_stream(), runtime.new_stream()
    is_free = work.record()  # the pool may have handed out memory that queued kernels still read
    try:
        for index, (page, bins) in enumerate(zip(outlines, stored, strict=True)):
            target = buffers[index % 2][: bins.size].reshape(bins.shape)
            copies.wait_event(is_free)
            for lines in [slice(None)] if features is None else _runs_of(features):
                target[lines].set(bins[lines], stream=copies)
            is_free = work.record()  # of the other buffer, whose kernels have all been queued
            work.wait_event(copies.record())
            yield page._replace(**{part: target})
    finally:
        copies.synchronize()


def _runs_of(features: np.ndarray) -> list[slice]:
    runs = np.split(features, np.flatnonzero(np.diff(features) > 1) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs]
