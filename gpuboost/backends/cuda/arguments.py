"""Kernel arguments. CuPy checks none, so each is checked against its C declaration and packed to match."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any
from weakref import ref

import numpy as np

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.source import Declaration
from gpuboost.backends.layout import Array

_MAX_REMEMBERED = 256  # values of one kind of struct
_NUMBERS = (int, float, np.generic)  # which cannot change


@dataclass(frozen=True, eq=False)
class Strided:
    """An array that need not be contiguous, because the kernel is also told its strides."""

    array: Array


class _StructBytes(np.ndarray):
    """At each launch CuPy asks for the interface, which takes NumPy a microsecond to build."""

    @cached_property
    def __array_interface__(self) -> dict[str, Any]:
        return super().__array_interface__


@cache
def packer(declaration: Declaration) -> Callable[[Any], Any]:
    """What turns an argument into the NumPy value that CuPy passes on."""
    if declaration.is_pointer:
        return lambda array: np.uintp(_address(declaration, array))
    if declaration.fields:
        return _StructPacker(declaration).pack
    scalar, convert = declaration.dtype.type, _converter(declaration)
    return lambda number: scalar(convert(number))


class _StructPacker:
    """Packs a struct once, and knows it again by the identities of its fields.

    An identity is reused once its object has gone. So an entry holds its numbers, and is dropped when one of
    its arrays goes. It keeps no array alive.
    """

    def __init__(self, struct: Declaration) -> None:
        self._fields, offsets = zip(*_flat_fields(struct, "", 0), strict=True)
        names = [field.name for field in self._fields]
        formats = [np.uintp if field.is_pointer else field.dtype for field in self._fields]
        self._dtype = np.dtype(
            {"names": names, "formats": formats, "offsets": offsets, "itemsize": struct.dtype.itemsize}
        )
        read = operator.attrgetter(*names)
        self._read = read if len(names) > 1 else lambda struct: (read(struct),)
        self._entries: dict[Any, tuple[np.ndarray, Any]] = {}

    def pack(self, struct: Any) -> np.ndarray:
        entries = self._entries
        entry = entries.get(id(struct)) or entries.get(tuple(map(id, self._read(struct))))
        return entry[0] if entry else self._pack_anew(struct)

    def _pack_anew(self, struct: Any) -> np.ndarray:
        values, record = self._read(struct), np.zeros(1, self._dtype)
        record[0] = tuple(map(_field_value, self._fields, values))
        packed = record.view(f"V{record.itemsize}").view(_StructBytes)
        if len(self._entries) >= _MAX_REMEMBERED:
            self._entries.clear()
        if isinstance(struct, tuple) and all(isinstance(value, _NUMBERS) for value in struct):
            self._entries[id(struct)] = packed, struct  # it has no array, so it may be held
        else:
            key = tuple(map(id, values))
            drop = partial(self._entries.pop, key)  # the reference that it is called with is the default
            self._entries[key] = packed, [x if isinstance(x, _NUMBERS) else ref(x, drop) for x in values]
        return packed


def _flat_fields(struct: Declaration, prefix: str, start: int) -> Iterator[tuple[Declaration, int]]:
    """Each pointer and number with its offset. Those of an inner struct have dotted names."""
    places: Any = struct.dtype.fields
    for field in struct.fields:
        name, offset = prefix + field.name, start + places[field.name][1]
        if field.fields and not field.is_pointer:
            yield from _flat_fields(field, f"{name}.", offset)
        else:
            yield field._replace(name=name), offset


def _converter(declaration: Declaration) -> Callable[[Any], Any]:
    """It refuses a float for an integer, and NumPy then refuses an integer that the type cannot hold."""
    kind = declaration.dtype.kind
    return float if kind == "f" else bool if kind == "b" else operator.index


def _field_value(field: Declaration, value: Any) -> Any:
    if field.is_pointer:
        return _address(field, value)
    if not isinstance(value, _NUMBERS):
        raise TypeError(f"Kernel argument {field.name} must be a number, got {type(value)}")
    return _converter(field)(value)


def _address(declaration: Declaration, value: Any) -> int:
    is_strided = type(value) is Strided
    array = value.array if is_strided else value
    if not runtime.is_cupy_array(array):
        raise TypeError(f"Kernel argument {declaration.name} must be a device array, got {type(array)}")
    if declaration.fields:  # CuPy has no records, so each is a row of bytes
        has_right_type = array.dtype == np.uint8 and array.shape[-1] == declaration.dtype.itemsize
    else:
        has_right_type = array.dtype == declaration.dtype
    if not has_right_type or not (is_strided or array.flags.c_contiguous):
        raise TypeError(
            f"Kernel argument {declaration.name} must be a contiguous array of {declaration.dtype}"
        )
    return array.data.ptr if array.size else 0
