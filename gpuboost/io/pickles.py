"""What lets a pickle load in a later version, whose classes have more parameters."""

import inspect
from typing import Any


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
