"""Where the boxes of a tree go, so that none overlap and subtrees tuck in under each other."""

from collections.abc import Mapping

import numpy as np

from gpuboost.inspection.diagram import Box


def centres_across(boxes: Mapping[int, Box], breadths: Mapping[int, float], gap: float) -> dict[int, float]:
    """Each box's centre along its level, the root's being 0. A parent is midway between its children."""
    # A subtree's outline is the first and the last point that it takes on each level, from its root's centre.
    outlines: dict[int, np.ndarray] = {}
    spreads: dict[int, float] = {}
    for number, box in reversed(list(boxes.items())):
        outline = np.array([[-0.5, 0.5]]) * breadths[number]
        if box.arrows:
            first, second = (outlines.pop(arrow.target) for arrow in box.arrows)
            n_shared = min(len(first), len(second))
            spread = spreads[number] = ((first[:n_shared, 1] - second[:n_shared, 0]).max() + gap) / 2
            first, second = first - spread, second + spread
            shared = np.column_stack([first[:n_shared, 0], second[:n_shared, 1]])
            outline = np.concatenate([outline, shared, first[n_shared:], second[n_shared:]])
        outlines[number] = outline

    centres = {next(iter(boxes)): 0.0}
    for number, box in boxes.items():
        for arrow, side in zip(box.arrows, (-1, 1), strict=False):
            centres[arrow.target] = centres[number] + side * spreads[number]
    return centres
