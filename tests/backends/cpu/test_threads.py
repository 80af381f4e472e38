"""The pool of threads that runs compiled loops."""

from contextlib import closing

import numpy as np
import pytest

from gpuboost.backends.cpu.runtime.threads import ThreadPool, parallel


@parallel
def double_unless_negative(task, worker, values):
    if values[task] < 0:
        raise ValueError
    values[task] *= 2


@pytest.mark.parametrize("size", [1, 2])
def test_a_failure_does_not_outlast_its_call(size):
    """All small predictions of a process share one pool."""
    with closing(ThreadPool(size)) as pool:
        with pytest.raises(RuntimeError, match="raised an exception"):
            pool.for_each(double_unless_negative, 3, np.array([1, -1, 1]))
        pool.for_each(double_unless_negative, 3, values := np.array([1, 2, 3]))
    assert values.tolist() == [2, 4, 6]
