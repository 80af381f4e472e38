"""gpuboost's own file: a ZIP archive of one JSON document and the arrays that it refers to."""

import datetime
import io
import json
import math
import sys
import zipfile
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, BinaryIO

import narwhals.stable.v2 as nw
import numpy as np
from numpy.lib import format as npy

from gpuboost.io.checks import of_type, require

VERSION = 1
_DOCUMENT = "model.json"
_ARRAY_KINDS = "biufUSMm"
_COLLECTIONS: dict[str, type] = {"$tuple": tuple, "$set": set}
# Each type with its way to text and back. A datetime is also a date, so it comes first.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$float": (float, repr, float),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$decimal": (Decimal, str, Decimal),
    "$datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "$time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "$date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
}

Describe = Callable[[Any], tuple[str, Any]]  # from an object of another type to a tag and plainer values
Builders = Mapping[str, Callable[[Any], Any]]  # by tag, the way back


def check_version(version: Any) -> None:
    require(type(version) is int and version >= 1, f"{version!r} is not a version of the format")
    require(
        version <= VERSION,
        f"it has format version {version}, and this gpuboost reads up to {VERSION}. Upgrade gpuboost",
    )


def refuse(value: Any) -> tuple[str, Any]:
    raise TypeError(f"A model file cannot hold {value!r}, of type {type(value).__name__}. Use pickle.")


def write(file: BinaryIO, contents: Any, describe: Describe = refuse) -> None:
    """The same contents give the same bytes."""
    writer = _ArchiveWriter(describe)
    document = {"format": "gpuboost", "version": VERSION, "contents": writer.plain(contents)}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for name, array in writer.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as entry:
                npy.write_array(entry, array, (1, 0), allow_pickle=False)


def read(data: bytes, builders: Builders | None = None) -> Any:
    require(zipfile.is_zipfile(io.BytesIO(data)), "it is cut short, or was not written by gpuboost.save")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = archive.infolist()
        require(
            all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
            and sum(max(entry.file_size, entry.compress_size) for entry in entries) <= len(data),
            "its entries are compressed, or claim more bytes than it has",
        )
        document = json.loads(archive.read(_DOCUMENT))
        require(document["format"] == "gpuboost", "it was not written by gpuboost.save")
        check_version(document["version"])
        return _ArchiveReader(archive, builders or {}).built(document["contents"])


def _of_span(value: Any) -> tuple[str, Any] | None:
    """These become labels and column names through pandas' `cut`, `pivot` and the like."""
    pandas = nw.dependencies.get_pandas()
    if isinstance(value, datetime.timedelta):
        return "$timedelta", [value.days, value.seconds, value.microseconds]
    if pandas and isinstance(value, pandas.Interval):
        return "$interval", {"ends": [value.left, value.right], "closed": value.closed}
    if pandas and isinstance(value, pandas.Period):
        return "$period", {"ordinal": value.ordinal, "freq": value.freqstr}
    return None


def _interval(parts: Mapping[str, Any]) -> Any:
    import pandas

    return pandas.Interval(*pandas.Index(parts["ends"]).tolist(), closed=parts["closed"])


def _period(parts: Mapping[str, Any]) -> Any:
    import pandas

    return pandas.Period(ordinal=parts["ordinal"], freq=parts["freq"])


class _ArchiveWriter:
    def __init__(self, describe: Describe) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._describe = describe

    def plain(self, value: Any) -> Any:
        """`value` in JSON's types. Any other becomes an object whose only key is a tag that starts with $."""
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {"$item": self.plain(np.array([value]))}
        value = value.item() if isinstance(value, np.generic) else value
        if (
            value is None
            or isinstance(value, int | str)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        if isinstance(value, list | range):
            return [self.plain(part) for part in value]
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.plain(part) for key, part in value.items()}
            return {"$dict": self.plain([list(pair) for pair in value.items()])}
        if isinstance(value, np.ndarray):
            return self._of_array(value)
        for tag, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {tag: self.plain(list(value))}  # type: ignore[call-overload]
        for tag, (kind, to_text, _) in _AS_TEXT.items():
            if isinstance(value, kind):
                return {tag: to_text(value)}
        tag, described = _of_span(value) or self._describe(value)
        return {tag: self.plain(described)}

    def _of_array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind not in _ARRAY_KINDS:
            return {"$objects": {"shape": list(array.shape), "items": self.plain(array.ravel().tolist())}}
        name = f"arrays/{len(self.arrays)}.npy"
        self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("<"), "C")
        return {"$array": name}


class _ArchiveReader:
    def __init__(self, archive: zipfile.ZipFile, builders: Builders) -> None:
        self._archive, self._unread = archive, set(archive.namelist())
        self._builders: Builders = {
            **builders,
            **_COLLECTIONS,
            **{tag: from_text for tag, (_, _, from_text) in _AS_TEXT.items()},
            "$dict": dict,
            "$timedelta": lambda parts: datetime.timedelta(*parts),
            "$interval": _interval,
            "$period": _period,
            "$item": lambda array: array[0],
            "$objects": lambda parts: np.fromiter(parts["items"], object).reshape(parts["shape"]),
            "$array": self._array,
        }

    def built(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.built(part) for part in value]
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and (tag := next(iter(value))).startswith("$"):
            require(tag in self._builders, f"it holds a value of an unknown type, {tag}")
            return self._builders[tag](self.built(value[tag]))
        return {key: self.built(part) for key, part in value.items()}

    def _array(self, name: str) -> np.ndarray:
        """NumPy's own reader would allocate whatever size the header claims."""
        require(of_type(name, str, "an array's name") in self._unread, f"{name} is missing, or used twice")
        self._unread.remove(name)
        entry = io.BytesIO(data := self._archive.read(name))
        require(npy.read_magic(entry) == (1, 0), f"{name} is not of version 1.0 of NumPy's format")
        shape, is_fortran, dtype = npy.read_array_header_1_0(entry)
        require(dtype.kind in _ARRAY_KINDS and dtype.itemsize and not is_fortran, f"{name} holds {dtype}")
        require(
            min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == len(data) - entry.tell(),
            f"{name} claims the shape {shape}, but has {len(data) - entry.tell():,} bytes",
        )
        array = np.frombuffer(data, dtype, offset=entry.tell()).astype(dtype.newbyteorder("="))
        highest = {"U": (np.uint32, sys.maxunicode), "b": (np.uint8, 1)}.get(dtype.kind)
        require(not highest or (array.view(highest[0]) <= highest[1]).all(), f"{name} holds invalid values")
        return array.reshape(shape)
