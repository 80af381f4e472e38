"""Pickles that load in a later version, whose classes have other attributes and more parameters."""

import inspect
from collections.abc import Container
from typing import Any

from gpuboost.io import archive
from gpuboost.io.checks import reading


class Picklable:
    """A pickle holds what was learned as a versioned record, and all other attributes as they are."""

    def __getstate__(self) -> dict[str, Any]:
        fitted = self._record()
        recorded = () if fitted is None else self._recorded_attributes()
        own = {name: value for name, value in vars(self).items() if name not in recorded}
        return {"version": archive.VERSION, "fitted": fitted, "attributes": own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with reading(f"this pickled {type(self).__name__}"):
            archive.check_version(state["version"])
            self.__dict__.update(state["attributes"])
            self._restore(state["fitted"])

    def _record(self) -> Any:
        """What was learned, or None."""
        raise NotImplementedError

    def _restore(self, record: Any) -> None:
        raise NotImplementedError

    def _recorded_attributes(self) -> Container[str]:
        """Those that `_restore` sets."""
        raise NotImplementedError


def default_arguments(kind: type) -> dict[str, Any]:
    """Those of a class's `__init__`, and of its parents' as far as it passes keywords on."""
    defaults: dict[str, Any] = {}
    for parent in kind.__mro__:
        if "__init__" in vars(parent):
            parameters = inspect.signature(vars(parent)["__init__"]).parameters.values()
            defaults = {
                each.name: each.default for each in parameters if each.default is not each.empty
            } | defaults
            if all(each.kind != each.VAR_KEYWORD for each in parameters):
                break
    return defaults
