"""Compiled loops on disk, and what they need of Numba."""

import ast
import re
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest

from gpuboost.backends import cpu
from gpuboost.backends.cpu.runtime import compiler, numba_internals
from tests.helpers.support import REPOSITORY

PUBLIC_NUMBA = re.compile(r"numba\.(\w+|extending\.\w+|core\.cgutils)")  # its extension guide uses the last
PRIVATE_ATTRIBUTES = {"_cache", "overloads", "dispatcher", "get_compile_result", "fndesc", "call_conv"}
PRIVATE_ATTRIBUTES |= {"call_internal", "call_internal_no_propagate", "add_linking_libs", "targetctx"}

LOOP = """
from gpuboost.backends.cpu.runtime.compiler import compiled

@compiled
def first(values):
    return values[0]
"""


@pytest.fixture
def in_a_new_process(tmp_path, monkeypatch):
    (tmp_path / "a_loop.py").write_text(LOOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def load():
        sys.modules.pop("a_loop", None)
        return import_module("a_loop").first

    return load


@pytest.mark.parametrize("version", ["numba.__version__", f"{compiler.__name__}._SOURCE_DIGEST"])
def test_an_upgrade_replaces_the_machine_code(tmp_path, monkeypatch, in_a_new_process, version):
    for number in range(3):
        monkeypatch.setattr(version, f"{number:012}")
        loop = in_a_new_process()
        assert (loop(np.array([1.5])), loop(np.array([7]))) == (1.5, 7)
        assert not loop.stats.cache_hits
        assert sorted(path.suffix for path in tmp_path.rglob("*.nb?")) == [".nbc", ".nbc", ".nbi"]


def test_two_processes_may_compile_one_loop_for_different_types_at_once(tmp_path, in_a_new_process):
    floats, integers = np.array([1.5]), np.array([7])
    assert in_a_new_process()(floats) == 1.5
    # Both found no index. The first wrote its index last, and the second its code.
    (index,) = tmp_path.rglob("*.nbi")
    first_index = index.read_bytes()
    index.unlink()
    assert in_a_new_process()(integers) == 7
    index.write_bytes(first_index)

    later = in_a_new_process()
    assert later(floats) == 1.5
    assert later.stats.cache_hits


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_the_cache_is_keyed_by_every_file_that_the_cpu_backend_imports():
    own = {*Path(cpu.__file__).parent.rglob("*.py")}
    names = {name for path in own for name in imported_names(path) if name.startswith("gpuboost.")}
    modules = [sys.modules.get(name) or sys.modules[name.rpartition(".")[0]] for name in names]
    files = own | {Path(module.__file__) for module in modules}
    assert files > own
    assert files <= set(compiler._SOURCES)


def test_one_module_touches_the_private_parts_of_numba():
    def touches(path):
        imports = [name for name in imported_names(path) if name.startswith("numba.")]
        attributes = {*re.findall(r"""[."'](\w+)""", path.read_text())} if "backends" in path.parts else set()
        return attributes & PRIVATE_ATTRIBUTES or not all(map(PUBLIC_NUMBA.fullmatch, imports))

    assert [*filter(touches, (REPOSITORY / "gpuboost").rglob("*.py"))] == [Path(numba_internals.__file__)]


def test_numba_is_capped_at_the_minor_release_that_is_tested():
    requirements = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = (each for each in requirements if each.startswith("numba"))
    assert requirement.endswith(f",<{numba.version_info.major}.{numba.version_info.minor + 1}")
