"""Settings that hold for all models."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from numbers import Integral
from typing import Any

from gpuboost.training.params import check_number

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_verbosity: ContextVar[int] = ContextVar("verbosity", default=1)
_nthread: ContextVar[int] = ContextVar("nthread", default=0)


def get_config() -> dict[str, Any]:
    """The settings of this thread."""
    return {"verbosity": _verbosity.get(), "nthread": _nthread.get()}


def set_config(*, verbosity: int | None = None, nthread: int | None = None) -> None:
    """Set this thread's defaults for these two parameters. Verbosity 0 silences training's warnings."""
    if verbosity is not None:
        _verbosity.set(check_number("verbosity", verbosity, "[0, 3]", Integral))
    if nthread is not None:
        _nthread.set(check_number("nthread", nthread, "(-inf, inf)", Integral))


@contextmanager
def config_context(**settings: Any) -> Iterator[None]:
    """`set_config`, for the length of a `with` block."""
    before = get_config()
    try:
        set_config(**settings)
        yield
    finally:
        set_config(**before)


def n_jobs_of(params: Mapping[str, Any]) -> int:
    return params.get("n_jobs", _nthread.get())


def warn(params: Mapping[str, Any], message: str) -> None:
    """A warning that points at the line that called the package."""
    if params.get("verbosity", _verbosity.get()):
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        n_own = len(list(takewhile(lambda name: name.startswith(_PACKAGE), files)))
        warnings.warn(message, UserWarning, stacklevel=n_own + 1)
