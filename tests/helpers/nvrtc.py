"""Compiling kernels for real GPUs, and reading the machine code. Neither needs a GPU."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import NamedTuple

from gpuboost.backends.cuda.source import COMPILE_OPTIONS

TARGETS = ("sm_75", "sm_80", "sm_90", "sm_120")
_PACKAGES = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}


class Usage(NamedTuple):
    registers: int
    stack_bytes: int
    spilled_bytes: int
    shared_bytes: int


def _installed(package, pattern):
    return next(str(path.locate()) for path in files(package) if re.fullmatch(pattern, path.name))


@cache
def _nvrtc(major):
    ctypes.CDLL(_installed(_PACKAGES[major], r"libnvrtc-builtins\.so\.[\d.]+"))
    return ctypes.CDLL(_installed(_PACKAGES[major], rf"libnvrtc\.so\.{major}"))


def compile_cubin(source, major, target):
    """The machine code, and what each kernel uses. A warning is an error."""
    nvrtc, program = _nvrtc(major), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    added_by_cupy = ["-ftz=true", "--device-as-default-execution-space"]
    # NVRTC reports nothing about code that it finds in its cache.
    options = [*COMPILE_OPTIONS, *added_by_cupy, f"-arch={target}", "--ptxas-options=-v", "--no-cache"]
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)

    def fetch(what):
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        nvrtc[f"nvrtcGet{what}"](program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    log = fetch("ProgramLog").decode()
    assert status == 0, log
    assert "warning" not in log, log
    cubin = fetch("CUBIN")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    report = r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    report += r".*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
    return cubin, {
        name: Usage(int(registers), int(stack), int(spilled), int(shared or 0))
        for name, stack, spilled, registers, shared in re.findall(report, log, re.DOTALL)
    }


def disassemble(cubin):
    """Each kernel's instructions, as a list of opcodes such as "LDG.E.128"."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        command = [_installed("nvidia-cuda-nvdisasm", "nvdisasm"), "-c", path]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    sections = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)[1:]
    return {
        name: re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]+)", code)
        for name, code in zip(sections[::2], sections[1::2], strict=True)
    }
