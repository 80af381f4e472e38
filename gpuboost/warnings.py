"""Warnings that point at the user's own line."""

import contextlib
import os
import sys
import traceback
import warnings
from itertools import takewhile

_OWN = (os.path.dirname(__file__) + os.sep, contextlib.__file__)  # which runs the package's `with` blocks


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    n_own = len(list(takewhile(lambda name: name.startswith(_OWN), files)))
    warnings.warn(message, category, stacklevel=n_own + 1)
