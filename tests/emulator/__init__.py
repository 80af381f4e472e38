"""Runs the unmodified kernels and CUDA backend on the CPU, behind a strict stand-in for CuPy."""

from contextlib import closing, contextmanager
from unittest import mock

from gpuboost.backends import devices
from gpuboost.backends.cuda import graphs, launch, pools, resident, runtime
from tests.emulator.device import Device, DeviceFault
from tests.emulator.standin import make_cupy

__all__ = ["Device", "DeviceFault", "emulating", "make_cupy"]

_CACHES = [runtime.properties, runtime._module, launch._load, devices._lasting_obstacle]


def _forget():
    resident.forget()
    graphs.forget()
    for cache in _CACHES:
        cache.cache_clear()


@contextmanager
def emulating(device, idle_seconds=3600, **tuning):
    """Make gpuboost see `device` as its only GPU, whether or not there is a real one.

    By default it is never idle for long enough to matter, so that no count depends on the time.
    """
    cupy = make_cupy(device)
    _forget()
    try:
        with (
            mock.patch.object(runtime, "cupy", cupy),
            mock.patch.object(launch, "TUNING", launch.TUNING._replace(**tuning)),
            mock.patch.object(devices, "driver_version", return_value=(13, 0)),
            mock.patch.object(pools, "POOLS", pools.Pools(idle_seconds)),
            closing(pools.POOLS),
        ):
            yield cupy
    finally:
        _forget()
