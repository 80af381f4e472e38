"""Compiling CUDA source with g++, and running its kernels on the scheduler."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BUILD_FOLDER = HERE / "__pycache__" / "build"
_FLAGS = ["-std=c++17", "-O1", "-fPIC", "-pipe", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_KERNEL_FLAGS = [
    *_FLAGS,
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-fno-extern-tls-init"),
    *("-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-unused-function", "-Wno-parentheses"),
]
_PLAIN_FLAGS = [
    *_KERNEL_FLAGS,
    "-fsanitize=alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
]
_TRACED_FLAGS = [
    *_KERNEL_FLAGS,
    "-fsanitize=thread",  # for its calls before each access, which scheduler.cpp answers
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    "-fno-tree-sra",  # a struct is loaded at once, as an aligned one is on a device
    *("-fno-math-errno", "-Wno-maybe-uninitialized", "-Wno-uninitialized", "-g1"),
]
_LINK = ["-shared", "-Wl,-Bsymbolic"]
_DYNAMIC_SHARED_BYTES = 2**17  # the most that an emulated device may offer, and the scheduler's guard

# x86-64's float64 instructions. Conversions are among them, being as slow on a device.
_DIVISION = re.compile(r"\t(div|sqrt)sd\t")
_FLOAT64 = re.compile(r"\t((add|sub|mul|div|sqrt|min|max|u?comi|cmp\w+)sd|cvt\w*sd\w*)\t")
_one_at_a_time = threading.Lock()


@dataclass
class Tracing:
    """What is wanted of a launch's accesses. Either needs a second, slower build of the kernels."""

    traffic: dict | None = None  # by kernel, a Counter to add to
    checks_races: bool = False

    @property
    def is_on(self):
        return self.traffic is not None or self.checks_races


class Traffic(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("sectors loaded", "sectors stored"),  # of 32 bytes, in each request of a warp
            *("distinct sectors loaded", "distinct sectors stored"),  # once in a launch
            *("global atomics", "shared atomics"),  # of a thread
            *("float64 operations", "float64 divisions"),  # of a warp
        )
    )


class Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("library", ctypes.c_char_p),
        ("dynamic_shared", ctypes.c_void_p),
        ("float64_runs", ctypes.c_void_p),
        *((name, ctypes.c_uint) for name in ("n_float64", "n_divisions")),
        *((name, ctypes.c_uint) for name in ("grid_x", "grid_y", "threads", "shared_bytes", "seed")),
        *((name, ctypes.c_bool) for name in ("counts_traffic", "checks_races")),
        *((name, ctypes.c_uint64) for name in ("shared_atomics", "bank_passes")),
        ("racing_sites", ctypes.c_size_t * 2),
        ("traffic", Traffic),
    )


def _gxx(*arguments, source=""):
    result = subprocess.run(["g++", *arguments], input=source, text=True, capture_output=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return result.stdout


def _built(suffix, inputs, write):
    """The path of what `write` makes from `inputs`, which is kept between runs."""
    path = BUILD_FOLDER / (hashlib.sha256(repr(inputs).encode()).hexdigest()[:20] + suffix)
    if not path.exists():
        BUILD_FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        write(partial)
        partial.rename(path)
    return str(path)


@cache
def scheduler():
    sources = [(HERE / name).read_text() for name in ("scheduler.cpp", "launch.h", "races.h", "traffic.h")]
    flags = [*_FLAGS, *_LINK, "-O2", f"-DDYNAMIC_SHARED_BYTES={_DYNAMIC_SHARED_BYTES}"]
    path = _built(".so", (sources, flags), lambda path: _gxx(*flags, HERE / "scheduler.cpp", "-o", path))
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.run_launch.restype = ctypes.c_char_p
    return library


def _header(flags):
    """cuda.h, precompiled: parsing <cmath> would take longer than most kernels do."""
    header = HERE / "cuda.h"
    inputs = header.read_text(), flags, _gxx("--version")
    path = _built(".h.gch", inputs, lambda path: _gxx(*flags, "-x", "c++-header", header, "-o", path))
    return path.removesuffix(".gch")


def _with_float64_counters(assembly):
    """Each float64 instruction first adds to a counter, sparing the flags and the red zone."""
    lines = assembly.splitlines()
    places = [i for i, line in enumerate(lines) if _FLOAT64.match(line)]
    places.sort(key=lambda i: not _DIVISION.match(lines[i]))
    n_divisions = sum(bool(_DIVISION.match(lines[i])) for i in places)
    for counter, i in enumerate(places):
        add = f"pushfq; incl .Lfloat64_runs+{4 * counter}(%rip); popfq"
        lines[i] = f"lea -128(%rsp), %rsp; {add}; lea 128(%rsp), %rsp; {lines[i]}"
    data = f"float64_table: .long {len(places)}, {n_divisions}; .Lfloat64_runs: .fill {len(places)}, 4, 0"
    return "\n".join([*lines, ".data; .balign 4; .globl float64_table", data, ""])


def _build_kernels(source, is_traced):
    flags = _TRACED_FLAGS if is_traced else _PLAIN_FLAGS

    def write(path):
        assembly = _gxx(*flags, "-include", _header(flags), "-S", "-xc++", "-", "-o", "-", source=source)
        assembly = _with_float64_counters(assembly) if is_traced else assembly
        _gxx(*_LINK, "-xassembler", "-", "-o", path, source=assembly)

    return _built(".so", (source, flags, (HERE / "cuda.h").read_text(), _FLOAT64.pattern), write)


class Library:
    """The kernels of one CUDA source."""

    def __init__(self, source, is_traced):
        entries = re.findall(r"__global__ void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\(", source)
        dynamic = re.search(r"extern __shared__ (\w+) (\w+)\[\];", source)
        lines = [source, "thread_local char touched;"]
        lines += [f"EXPORT_KERNEL({name})" for _, name in entries]
        lines += [
            f'extern "C" UNTRACED int bound_{name}() {{ int b[] = {{{bound or 1024}}}; return b[0]; }}'
            for bound, name in entries
        ]
        if dynamic:
            lines += [
                f"thread_local {dynamic[1]} {dynamic[2]}[{_DYNAMIC_SHARED_BYTES} / sizeof({dynamic[1]})];"
            ]
        address = dynamic[2] if dynamic else "nullptr"
        lines += [f'extern "C" UNTRACED void* dynamic_shared() {{ touched = 1; return {address}; }}']
        scheduler()
        self._source, self._path = source, _build_kernels("\n".join(lines), is_traced)
        self._library = ctypes.CDLL(self._path)
        self._library.dynamic_shared.restype = ctypes.c_void_p
        self._float64 = None, 0, 0
        if is_traced:
            table = (ctypes.c_uint * 2).in_dll(self._library, "float64_table")
            self._float64 = ctypes.addressof(table) + ctypes.sizeof(table), *table

    def max_threads(self, name):
        return self._library[f"bound_{name}"]()

    def parameter_sizes(self, name):
        return [size for index in range(32) if (size := self._library[f"size_{name}"](index))]

    def run(self, name, grid, threads, shared_bytes, arguments, seed, tracing):
        """Run a kernel on `arguments`, which are NumPy arrays. Returns the fault, or None, and the launch."""
        pointers = (ctypes.c_void_p * len(arguments))(*(argument.ctypes.data for argument in arguments))
        kernel = ctypes.cast(self._library[f"call_{name}"], ctypes.c_void_p)
        with _one_at_a_time:
            shared = self._library.dynamic_shared()
            launch = Launch(kernel, ctypes.addressof(pointers), self._path.encode(), shared, *self._float64)
            launch.grid_x, launch.grid_y = grid
            launch.threads, launch.shared_bytes, launch.seed = threads, shared_bytes, seed
            launch.counts_traffic, launch.checks_races = tracing.traffic is not None, tracing.checks_races
            fault = scheduler().run_launch(ctypes.byref(launch))
            if tracing.traffic is not None:
                counts = {field: getattr(launch.traffic, field) for field, _ in Traffic._fields_}
                tracing.traffic[name].update(counts, launches=1)
        sites = [self._source_at(site) for site in launch.racing_sites if site]
        return fault and "\n".join([fault.decode(), *sites]), launch

    def _source_at(self, site):
        """The line that made the call which returns to `site`, and the lines that it was inlined into."""
        command = ["addr2line", "--inlines", "--exe", self._path, hex(site - 1)]
        places = subprocess.run(command, text=True, capture_output=True, check=True).stdout
        lines = self._source.splitlines()
        numbers = [int(number) for number in re.findall(r"<stdin>:(\d+)", places)]
        return "  at " + "\n    from ".join(lines[number - 1].strip() for number in numbers)


load_library = cache(Library)
