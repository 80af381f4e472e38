"""The stand-in's modules and kernels, with the rules that CUDA and CuPy have for them."""

import os
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest import mock

import numpy as np

from tests.emulator.compiler import Tracing, load_library
from tests.emulator.device import DeviceFault

_SHARED_WITHOUT_OPT_IN = 48 * 1024
_MAX_PARAMETER_BYTES = 4096

_tracing = Tracing(checks_races=os.environ.get("EMULATOR_CHECKS_RACES") == "1")


@contextmanager
def counting_traffic():
    """By kernel, a Counter of the launches made within and of their `compiler.Traffic`."""
    with (
        mock.patch.object(_tracing, "traffic", defaultdict(Counter)) as traffic,
        mock.patch("tests.emulator.device._ALIGNMENT", 32),  # as on a device, an array begins a sector
    ):
        yield traffic


def checking_races():
    """Within this, a data race is a DeviceFault, even if it changed no result."""
    return mock.patch.object(_tracing, "checks_races", True)


class RawModule:
    def __init__(self, device, code=None, *, options=()):
        if "--fmad=false" not in options:
            raise DeviceFault("without --fmad=false a device rounds differently from this emulator")
        self._device, self._code = device, code

    def get_function(self, name):
        self._device.forbid_in_capture("loading a kernel")
        return RawKernel(self._device, self._code, name)


class RawKernel:
    def __init__(self, device, code, name):
        self._device, self._code, self._name = device, code, name
        library = load_library(code, _tracing.is_on)
        self._max_threads = library.max_threads(name)
        self._sizes = library.parameter_sizes(name)
        self._shared_limit = min(_SHARED_WITHOUT_OPT_IN, device.shared_bytes)

    shared_size_bytes = 0  # test_compile.py checks the real figure where it matters

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared_limit

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, n_bytes):
        self._require(n_bytes <= self._device.shared_bytes, "opts in to more shared memory than there is")
        self._shared_limit = n_bytes

    def _require(self, holds, fault):
        if not holds:
            raise DeviceFault(f"{self._name}: {fault}")

    def __call__(self, grid, block, args, *, shared_mem=0):
        grid, (threads,) = (*grid, 1)[:2], block
        self._require(all(type(size) is int for size in (*grid, threads, shared_mem)), "sizes must be ints")
        self._require(0 < grid[0] < 2**31 and 0 < grid[1] < 2**16, f"a grid of {grid}")
        self._require(0 < threads <= self._max_threads, f"a block of {threads}")
        self._require(threads % 32 == 0, "only whole warps are emulated")
        self._require(shared_mem <= self._shared_limit, f"{shared_mem} bytes of shared memory")
        is_typed = all(isinstance(x, np.generic | np.ndarray) and x.size == 1 for x in args)
        self._require(is_typed, "arguments must be NumPy scalars or size-1 arrays")
        frozen = [np.array(argument) for argument in args]
        self._require([argument.nbytes for argument in frozen] == self._sizes, "arguments of the wrong sizes")
        self._require(sum(self._sizes) <= _MAX_PARAMETER_BYTES, "too many bytes of arguments")

        def run():
            device = self._device
            device.launches[self._name] += 1
            device.note_launch(b"".join(x.tobytes() for x in frozen if x.nbytes % 8 == 0))
            seed = hash((device.seed, device.launches.total())) % 2**30
            library = load_library(self._code, _tracing.is_on)
            fault, launch = library.run(self._name, grid, threads, shared_mem, frozen, seed, _tracing)
            self._require(not fault, fault)
            device.check_margins(self._name)
            device.counts.update({"shared atomics": launch.shared_atomics, "bank passes": launch.bank_passes})

        if self._device.capture is None:
            self._device.counts["direct launches"] += 1
            run()
        else:
            self._device.capture.append(run)  # only addresses: like a real graph, it keeps no array alive
