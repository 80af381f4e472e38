"""Compiling CUDA source with g++, and running its kernels on the scheduler."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILD_FOLDER = HERE / "__pycache__" / "build"
_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_KERNEL_FLAGS = [
    *(
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-fno-gnu-unique",
        "-fno-extern-tls-init",
        "-Wl,-Bsymbolic",
    ),
    *("-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-unused-function", "-Wno-parentheses"),
    "-fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
]
_DYNAMIC_SHARED_BYTES = 2**17  # the most that an emulated device may offer, and the scheduler's guard
_one_at_a_time = threading.Lock()


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("library", ctypes.c_char_p),
        ("dynamic_shared", ctypes.c_void_p),
        *((name, ctypes.c_uint) for name in ("grid_x", "grid_y", "threads", "shared_bytes", "seed")),
        *((name, ctypes.c_ulonglong) for name in ("shared_atomics", "bank_passes")),
    )


def _build(source, flags):
    path = BUILD_FOLDER / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        BUILD_FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", *flags, "-x", "c++", "-", "-o", str(partial)]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(result.stderr)
        partial.rename(path)
    return str(path)


@cache
def _scheduler():
    library = ctypes.CDLL(_build((HERE / "scheduler.cpp").read_text(), [*_FLAGS, "-O2"]), ctypes.RTLD_GLOBAL)
    library.run_launch.restype = ctypes.c_char_p
    return library


class Library:
    """The kernels of one CUDA source."""

    def __init__(self, source):
        entries = re.findall(r"__global__ void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\(", source)
        dynamic = re.search(r"extern __shared__ (\w+) (\w+)\[\];", source)
        lines = [(HERE / "cuda.h").read_text(), "#line 1", source, "thread_local char touched;"]
        lines += [f"EXPORT_KERNEL({name})" for _, name in entries]
        lines += [
            f'extern "C" int bound_{name}() {{ int b[] = {{{bound or 1024}}}; return b[0]; }}'
            for bound, name in entries
        ]
        if dynamic:
            lines += [
                f"thread_local {dynamic[1]} {dynamic[2]}[{_DYNAMIC_SHARED_BYTES} / sizeof({dynamic[1]})];"
            ]
        address = dynamic[2] if dynamic else "nullptr"
        lines += [f'extern "C" void* dynamic_shared() {{ touched = 1; return {address}; }}']
        _scheduler()
        self._path = _build("\n".join(lines), _FLAGS + _KERNEL_FLAGS)
        self._library = ctypes.CDLL(self._path)
        self._library.dynamic_shared.restype = ctypes.c_void_p

    def max_threads(self, name):
        return self._library[f"bound_{name}"]()

    def parameter_sizes(self, name):
        return [size for index in range(32) if (size := self._library[f"size_{name}"](index))]

    def run(self, name, grid, threads, shared_bytes, arguments, seed):
        """Run a kernel on `arguments`, which are NumPy arrays. Returns the fault, or None, and the launch."""
        pointers = (ctypes.c_void_p * len(arguments))(*(argument.ctypes.data for argument in arguments))
        kernel = ctypes.cast(self._library[f"call_{name}"], ctypes.c_void_p)
        with _one_at_a_time:
            shared = self._library.dynamic_shared()
            launch = Launch(kernel, ctypes.addressof(pointers), self._path.encode(), shared)
            launch.grid_x, launch.grid_y = grid
            launch.threads, launch.shared_bytes, launch.seed = threads, shared_bytes, seed
            fault = _scheduler().run_launch(ctypes.byref(launch))
        return fault and fault.decode(), launch


load_library = cache(Library)
