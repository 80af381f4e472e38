"""The package's shape: which way imports point, who may use a device's library, and the classes' names."""

import ast
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

from tests.helpers.support import REPOSITORY

PACKAGE = REPOSITORY / "gpuboost"
# From the top. A folder or module imports only from its own layer and from those below.
LAYERS = [
    "__init__ __main__",
    "dask",
    "callback core export plotting saving sklearn",
    "estimators",
    "native",
    "inspection",
    "io",
    "prediction",
    "training",
    "data",
    "backends",
    "model",
    "warnings",
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
DEVICE_LIBRARIES = {"cupy", "cupy_backends", "cupyx", "llvmlite", "numba"}

SYNTAX = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in sorted(PACKAGE.rglob("*.py"))}


def part_of(path):
    """The folder or top-level module that holds a file."""
    return path.parts[0].removesuffix(".py")


PARTS = {part_of(path) for path in SYNTAX}


def imported_by(node, package):
    """The full names that a node imports, if any."""
    match node:
        case ast.Import(names=names):
            return [each.name for each in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            return [f"{resolve_name('.' * level + (module or ''), package)}.{each.name}" for each in names]
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            return [resolve_name(name, package)] if ast.unparse(function).endswith("import_module") else []
    return []


def imports(syntax):
    """Each import as its file, its line and its full name, even inside a function or for types alone."""
    for path, tree in syntax.items():
        package = ".".join(["gpuboost", *path.parent.parts])
        for node in ast.walk(tree):
            yield from ((path, node.lineno, name) for name in imported_by(node, package))


def upward_imports(syntax):
    for path, line, name in imports(syntax):
        library, part, *_ = *name.split("."), "__init__"
        if library != "gpuboost" or part == "__version__":
            continue
        if DEPTHS.get(part, DEPTHS["__init__"]) < DEPTHS.get(part_of(path), 0):
            yield f"gpuboost/{path}:{line} imports {name}"


def assert_none(offenders, rule):
    assert not (found := list(offenders)), "\n".join([f"{rule}:", *found])


def test_every_part_has_a_layer():
    assert_none(
        sorted(PARTS ^ DEPTHS.keys()), "LAYERS must name each folder and top-level module, and no other"
    )


def test_imports_point_down():
    assert_none(upward_imports(SYNTAX), f"Imports must point down ({' > '.join(LAYERS)})")


def test_an_upward_import_is_found_however_it_is_written():
    ways = [
        "import gpuboost.native",
        "from gpuboost import native",
        "from gpuboost import Booster",
        "from ..native.booster import Booster",
        "def load(): import gpuboost",
        "importlib.import_module('gpuboost.native')",
    ]
    tree = ast.parse("\n".join([*ways, "from gpuboost.model import Ensemble", "from . import schema"]))
    assert len(list(upward_imports({Path("data/table.py"): tree}))) == len(ways)


def test_only_the_backends_import_cupy_or_numba():
    offenders = [
        f"gpuboost/{path}:{line} imports {name}"
        for path, line, name in imports(SYNTAX)
        if name.partition(".")[0] in DEVICE_LIBRARIES and part_of(path) != "backends"
    ]
    assert_none(offenders, "Only backends/ may import CuPy or Numba")


def test_classes_share_a_name_only_as_one_stage_on_the_two_backends():
    homes = defaultdict(list)
    for path, tree in SYNTAX.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path)
    both_backends = [("backends", "cpu"), ("backends", "cuda")]
    offenders = [
        f"{name} is in {', '.join(map(str, paths))}"
        for name, paths in homes.items()
        if len(paths) > 1 and [path.parts[:2] for path in paths] != both_backends
    ]
    assert_none(
        offenders, "Two classes may share a name only if one is in backends/cpu and one in backends/cuda"
    )
