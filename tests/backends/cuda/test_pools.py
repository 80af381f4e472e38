"""What a search over many small fits reuses, and when the memory goes back."""

import threading

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from gpuboost import XGBRegressor
from gpuboost.backends import open_backend
from gpuboost.backends.cuda import pools, runtime
from tests.emulator import Device, emulating
from tests.helpers.support import SMALL_LAUNCHES, assert_same_model, make_table, run_python

X, Y = make_table(40, 2)


def model(**settings):
    return XGBRegressor(**{"n_estimators": 2, "max_depth": 1, "device": "cuda", **settings})


def use_memory(n_bytes=1000, device="cuda"):
    with open_backend(device, None, 10**9) as backend:
        backend.download(backend.upload(np.zeros(n_bytes, np.uint8)))


@pytest.fixture
def clock(monkeypatch):
    """Moves the time on, and tells whether the thread has then returned the memory and ended."""
    now = [0.0]
    monkeypatch.setattr(pools, "monotonic", lambda: now[0])

    def advance(seconds, timeout=60):
        with pools.POOLS._lock:
            now[0], watcher = now[0] + seconds, pools.POOLS._watcher
            pools.POOLS._lock.notify()
        watcher.join(timeout)
        return not watcher.is_alive()

    return advance


def test_a_search_of_200_fits_neither_allocates_nor_captures_for_each(emulator, clock):
    grid = {"learning_rate": np.linspace(0.1, 0.5, 10), "random_state": range(5)}
    model().fit(X, Y)
    n_for_one = emulator.counts["driver allocations"]
    emulator.counts.clear()
    GridSearchCV(model(), grid, cv=4, refit=False, error_score="raise").fit(X, Y)
    assert emulator.counts["driver allocations"] <= 2 * n_for_one
    assert emulator.counts["pinned allocations"] <= 20
    assert emulator.counts["graph captures"] <= 8
    assert emulator.pooled_bytes > 0
    assert clock(3601)
    assert emulator.pooled_bytes == emulator.used_bytes == emulator.pinned.held_bytes == 0


def test_fits_with_the_same_arguments_share_a_graph(emulator):
    for seed in range(3):  # the pool settles
        model(n_estimators=10).fit(*make_table(40, 2, seed=seed))
    emulator.counts.clear()
    assert_same_model(model(n_estimators=10).fit(X, Y), model(n_estimators=10, device="cpu").fit(X, Y))
    assert (emulator.counts["graph captures"], emulator.counts["graph launches"]) == (0, 9)


def test_after_many_short_fits_a_graph_waits_until_it_will_repay(emulator):
    for index in range(10):
        model(learning_rate=1 / (2 + index)).fit(X, Y)
    for n_rounds, expected in [(5, (0, 0)), (12, (1, 4)), (13, (1, 12))]:
        emulator.counts.clear()
        settings = {"n_estimators": n_rounds, "learning_rate": n_rounds / 100}
        assert_same_model(model(**settings).fit(X, Y), model(**settings, device="cpu").fit(X, Y))
        assert (emulator.counts["graph captures"], emulator.counts["graph launches"]) == expected


def test_a_fit_on_its_own_returns_its_memory_at_once_and_starts_no_thread(emulator):
    model().fit(X, Y)
    assert emulator.pooled_bytes == emulator.pinned.held_bytes == 0
    assert pools.POOLS._watcher is None


def test_much_memory_goes_back_at_once_even_in_a_search(emulator):
    use_memory()
    use_memory()
    assert emulator.pooled_bytes > 0
    with open_backend("cuda", None, 10**9) as backend:
        backend.xp.empty(emulator.memory_bytes // 15, np.uint8)
    assert emulator.pooled_bytes == 0


def test_memory_stays_while_another_thread_s_call_is_open(emulator, clock):
    use_memory()
    with open_backend("cuda", None, 10**9):
        (thread := threading.Thread(target=use_memory)).start()
        thread.join()
        assert not clock(3601, timeout=0.05)
        assert emulator.pooled_bytes > 0
    assert clock(3601)
    assert emulator.pooled_bytes == 0


def test_idle_memory_is_returned_on_its_own_gpu(clock, monkeypatch):
    gpus = []
    with emulating(Device(n_gpus=2), **SMALL_LAUNCHES):
        monkeypatch.setattr(runtime, "return_unused_memory", lambda: gpus.append(runtime.current_device()))
        use_memory(device="cuda:1")
        use_memory(device="cuda:1")
        assert clock(3601)
    assert gpus == [1, 1]


def test_the_thread_holds_up_neither_a_fork_nor_the_exit():
    code = """
import atexit, os
atexit.register(lambda: print(len(pools.POOLS._has_fitted)))  # runs last
from gpuboost.backends.cuda import pools, runtime
runtime.properties = lambda _: runtime.Properties("", (7, 5), 2**30, 1, 1, 1, 1)
runtime.unused_bytes = lambda: 0
pools.POOLS = pools.Pools(3600)
pools.POOLS.begin_call()
pools.POOLS.end_call(0, is_fit=True, may_keep=True)
with pools.POOLS._lock:
    if not os.fork():
        os._exit(pools.POOLS.begin_call() or len(pools.POOLS._has_fitted))
print(os.wait()[1], pools.POOLS._watcher.is_alive())
"""
    assert run_python(code).split() == ["0", "True", "0"]
