"""Runs the unmodified kernels and CUDA backend on the CPU, behind a strict stand-in for CuPy."""

from contextlib import contextmanager
from unittest import mock

from gpuboost.backends import devices
from gpuboost.backends.cuda import launch, resident, runtime
from tests.emulator.device import Device, DeviceFault
from tests.emulator.standin import make_cupy

__all__ = ["Device", "DeviceFault", "emulating", "make_cupy"]

_CACHES = [runtime.properties, runtime._module, launch._load, devices._lasting_obstacle]


@contextmanager
def emulating(device, **tuning):
    """Make gpuboost see `device` as its only GPU, whether or not there is a real one."""
    cupy = make_cupy(device)
    resident.forget()
    for cache in _CACHES:
        cache.cache_clear()
    try:
        with (
            mock.patch.object(runtime, "cupy", cupy),
            mock.patch.object(launch, "TUNING", launch.TUNING._replace(**tuning)),
            mock.patch.object(devices, "driver_version", return_value=(13, 0)),
        ):
            yield cupy
    finally:
        resident.forget()
        for cache in _CACHES:
            cache.cache_clear()
