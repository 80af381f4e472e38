"""The text that is compiled for a kernel file, and the C types that it declares."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the kernels inside the package. A checkout has them beside it.
KERNEL_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

COMPILE_OPTIONS = (
    "--std=c++17",
    "--fmad=false",  # a fused multiply-add rounds once where the CPU rounds twice
    "--diag-suppress=177",  # no file uses every constant of the headers
)

_INTEGERS = {"char": 1, "short": 2, "int": 4, "long long": 8}
_SCALARS = {"bool": "?", "float": "f4", "double": "f8"}
_SCALARS |= {name: f"i{size}" for name, size in _INTEGERS.items()}
_SCALARS |= {f"unsigned {name}": f"u{size}" for name, size in _INTEGERS.items()}
_C_NAMES = {code: name for name, code in _SCALARS.items()}
_SCALARS |= {"unsigned": "u4", "signed char": "i1"}

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_COMMENT = re.compile(r"//.*")
_DECLARATION = re.compile(
    r"(?:const )?(?:volatile )?(?P<type>[\w ]+?)(?P<pointer>\*)?(?: __restrict__)? (?P<name>\w+)"
    r"(?:\[(?P<length>\w+)\])?"
)


class Variant(NamedTuple):
    """What the kernels are specialised for. A file's users leave alone what does not concern it."""

    bin_bytes: int = 1
    key_bytes: int = 4
    n_stats: int = 2
    tile_width: int = 32
    shared_columns: int = 32

    def preamble(self) -> str:
        types = {
            "Bin": f"u{self.bin_bytes}",
            "Word": f"u{4 * self.bin_bytes}",
            "Key": f"i{self.key_bytes}",
            "Span": f"u{self.key_bytes}",
        }
        sizes = {
            "N_STATS": self.n_stats,
            "TILE_WIDTH": self.tile_width,
            "SHARED_COLUMNS": self.shared_columns,
        }
        lines = [f"typedef {_C_NAMES[code]} {name};" for name, code in types.items()]
        return "\n".join(lines + [f"constexpr int {name} = {size};" for name, size in sizes.items()])


class Declaration(NamedTuple):
    """A parameter of a kernel, or a field of a struct."""

    name: str
    dtype: np.dtype  # of the value, or of what the pointer points at
    is_pointer: bool
    fields: tuple["Declaration", ...]  # if it is a struct


@cache
def kernel_source(stage: str, variant: Variant) -> str:
    """kernels/<stage>.cu with its headers written out, because CuPy's cache does not notice them change."""
    included = set()

    def expand(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = (KERNEL_FOLDER / name).read_text().replace("#pragma once", "")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    return f"{variant.preamble()}\n{expand(f'{stage}.cu')}"


@cache
def kernel_parameters(source: str) -> dict[str, tuple[Declaration, ...]]:
    """The parameters of each kernel in `source`."""
    pattern = r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(([^)]*)\)'
    source = _COMMENT.sub("", source)
    return {
        name: tuple(declare(source, parameter) for parameter in parameters.split(","))
        for name, parameters in re.findall(pattern, source)
    }


def declare(source: str, text: str) -> Declaration:
    """Resolve a declaration such as `const Node* nodes` against the typedefs and structs of `source`."""
    parts = _DECLARATION.fullmatch(" ".join(text.split()))
    if parts is None:
        raise TypeError(f"Cannot read the declaration {text!r}")
    type_name = parts["type"]
    fields: tuple[Declaration, ...] = ()
    while alias := re.search(rf"^typedef (.+) {type_name};", source, re.MULTILINE):
        type_name = alias[1]
    if struct := re.search(rf"^struct (?:alignas\(.*\) )?{type_name} \{{([^}}]*)\}};", source, re.MULTILINE):
        lines = _COMMENT.sub("", struct[1]).split(";")[:-1]
        fields = tuple(declare(source, line) for line in lines)
        dtype = np.dtype([(f.name, np.uintp if f.is_pointer else f.dtype) for f in fields], align=True)
    else:
        dtype = np.dtype(_SCALARS[type_name])
    if length := parts["length"]:
        constant = re.search(rf"constexpr int {length} = (\d+);", source)
        dtype = np.dtype((dtype, (int(constant[1] if constant else length),)))
    return Declaration(parts["name"], dtype, bool(parts["pointer"]), fields)
