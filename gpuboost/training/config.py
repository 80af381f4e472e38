"""Settings that hold for all models."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

from gpuboost.training.params import check_number
from gpuboost.warnings import warn_caller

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
    if params.get("verbosity", _verbosity.get()):
        warn_caller(message)
