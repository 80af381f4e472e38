"""The versions and devices that the backends find, in words."""

import numba

from gpuboost.backends import devices
from gpuboost.backends.cpu.team import count_threads


def describe_backends() -> dict[str, str]:
    lines = {"Numba": numba.__version__, "cpu": f"{count_threads(None)} thread(s)"}
    if version := devices.driver_version():
        lines["NVIDIA driver"] = "for CUDA {}.{}".format(*version)
    if obstacle := devices.cuda_obstacle(None):
        lines["cuda"] = f"not usable: {obstacle}"
        if obstacle != devices.WRONG_ANSWER:  # whose report needs the card and the compiler
            return lines

    from gpuboost.backends.cuda import runtime

    lines |= runtime.versions()
    for ordinal in range(runtime.count_devices()):
        gpu = runtime.properties(ordinal)
        capability = "{}.{}".format(*gpu.compute_capability)
        lines[f"cuda:{ordinal}"] = f"{gpu.name}, {gpu.memory_bytes / 2**30:.1f} GiB, capability {capability}"
    return lines
