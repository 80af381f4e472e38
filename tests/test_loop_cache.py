"""Compiled loops on disk."""

import sys
from importlib import import_module

import numpy as np

LOOP = """
from gpuboost.backends.cpu.compiler import compiled

@compiled
def first(values):
    return values[0]
"""


def test_two_processes_may_compile_one_loop_for_different_types_at_once(tmp_path, monkeypatch):
    (tmp_path / "a_loop.py").write_text(LOOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def in_a_new_process():
        loop = import_module("a_loop").first
        del sys.modules["a_loop"]
        return loop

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
