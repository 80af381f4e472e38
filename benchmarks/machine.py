"""The hardware and software that a run is measured on."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib


class Machine(NamedTuple):
    cpu: str
    n_cores: int  # that this process may use
    memory_bytes: int
    gpu: str | None
    gpu_memory_bytes: int | None
    versions: dict[str, str]


def describe_machine(uses_gpu: bool) -> Machine:
    versions = {platform.system(): platform.release(), "Python": platform.python_version()}
    versions |= {name: version(name) for name in ("NumPy", "Numba")}
    machine = Machine(_cpu_name(), joblib.cpu_count(), _memory_bytes(), None, None, versions)
    if not uses_gpu:
        return machine

    from gpuboost.backends import devices
    from gpuboost.backends.cuda import runtime

    gpu = runtime.properties(runtime.current_device())
    driver = {"CUDA driver": ".".join(map(str, devices.driver_version()))}
    return machine._replace(
        gpu=gpu.name, gpu_memory_bytes=gpu.memory_bytes, versions=versions | driver | runtime.versions()
    )


def _cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):  # no container, or one without a limit
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return physical
