"""JSON and Universal Binary JSON, for documents whose long lists of numbers are 1-D NumPy arrays."""

import json
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost.io.checks import require

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_NUMBERS = {marker.encode(): struct.Struct(f">{code}") for marker, code in _CODES.items()}
_MARKERS = {np.dtype(number.format).newbyteorder("="): marker for marker, number in _NUMBERS.items()}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}
_LENGTH = _NUMBERS[b"L"]  # the only kind of length that XGBoost reads


def parse(contents: bytes) -> Any:
    """A document in either form."""
    if contents[:1] == b"{" and contents[1:2] in (*_NUMBERS, b"#"):
        return _UbjsonReader(contents).value()
    return json.loads(contents)


def to_text(document: Any) -> bytes:
    return "".join(_text_parts(document)).encode()


def to_binary(document: Any) -> bytes:
    return b"".join(_binary_parts(document))


def _text_parts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        is_object = isinstance(value, dict)
        yield "{" if is_object else "["
        for index, part in enumerate(value):
            yield "," * (index > 0) + (f"{json.dumps(part, ensure_ascii=False)}:" if is_object else "")
            yield from _text_parts(value[part] if is_object else part)
        yield "}" if is_object else "]"
    elif isinstance(value, np.ndarray) and value.dtype.kind != "f":
        yield json.dumps(value.tolist(), separators=(",", ":"))
    elif isinstance(value, np.ndarray):
        # NumPy gives a float32 its own shortest digits, where Python would give those of a float64.
        numbers = ",".join(value.astype(str).tolist())
        yield "[" + numbers.replace("inf", "Infinity").replace("nan", "NaN") + "]"
    else:
        yield json.dumps(value, ensure_ascii=False)


def _binary_parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for key, part in value.items():
            yield _counted(key)
            yield from _binary_parts(part)
        yield b"}"
    elif isinstance(value, list):
        yield b"[#L" + _LENGTH.pack(len(value))
        for part in value:
            yield from _binary_parts(part)
    elif isinstance(value, np.ndarray):
        yield b"[$" + _MARKERS[value.dtype] + b"#L" + _LENGTH.pack(len(value))
        yield value.astype(value.dtype.newbyteorder(">")).tobytes()
    else:
        yield b"S" + _counted(value) if isinstance(value, str) else b"L" + _LENGTH.pack(value)


def _counted(text: str) -> bytes:
    return b"L" + _LENGTH.pack(len(encoded := text.encode())) + encoded


class _UbjsonReader:
    """Every value takes at least one byte, so no count can cost more time or memory than the file's size."""

    def __init__(self, contents: bytes) -> None:
        self._contents, self._place = contents, 0

    def value(self) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return _NUMBERS[marker].unpack(self._take(_NUMBERS[marker].size))[0]
        if marker == b"S":
            return self._text()
        if marker == b"{":
            return dict((self._text(), self.value()) for _ in self._entries(b"}"))  # noqa: C402 - keys first
        if marker == b"[":
            return self._numbers() if self._skips(b"$") else [self.value() for _ in self._entries(b"]")]
        require(marker in _CONSTANTS, f"byte {self._place - 1} starts no UBJSON value")
        return _CONSTANTS[marker]

    def _numbers(self) -> np.ndarray:
        marker = self._take(1)
        require(marker in _NUMBERS and self._skips(b"#"), f"the array at byte {self._place} is malformed")
        dtype = np.dtype(_NUMBERS[marker].format)
        return np.frombuffer(self._take(self._length() * dtype.itemsize), dtype)

    def _entries(self, closer: bytes) -> Iterator[Any]:
        return iter(range(self._length())) if self._skips(b"#") else iter(lambda: self._skips(closer), True)

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        length = self.value()
        require(type(length) is int and length >= 0, f"there is no length before byte {self._place}")
        return length

    def _skips(self, marker: bytes) -> bool:
        is_next = self._contents.startswith(marker, self._place)
        self._place += is_next
        return is_next

    def _take(self, n_bytes: int) -> bytes:
        first, self._place = self._place, self._place + n_bytes
        if self._place > len(self._contents):
            raise ValueError(
                f"it is cut short, ending after {len(self._contents):,} of {self._place:,} bytes"
            )
        return self._contents[first : self._place]
