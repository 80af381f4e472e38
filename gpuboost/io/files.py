"""Reading a model's file, and writing one so that a crash or a full disk leaves the old one whole."""

import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeAlias

AnyPath: TypeAlias = str | os.PathLike[str]
ModelFile: TypeAlias = AnyPath | bytes | bytearray | memoryview


def is_model_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)


def contents_of(source: ModelFile) -> tuple[bytes, str]:
    """The bytes, and what to call them in a message."""
    if not is_model_file(source):
        raise TypeError(f"Expected the path of a model file or its bytes, got {type(source).__name__}.")
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "the model"
    return Path(source).expanduser().read_bytes(), os.fspath(source)


@contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete and on the disk."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():  # a pipe or a device must stay what it is
        with _naming(path), target.open("wb") as file:
            yield file
        return
    target = target.resolve()  # a link goes on pointing at the model
    if target.exists() and _is_read_only(target):  # renaming asks only the folder's permission
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with _naming(path), draft.open("xb") as file:
            if target.exists():
                _copy_access(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: AnyPath, contents: bytes | bytearray | memoryview) -> None:
    with replacing(path) as file:
        file.write(contents)


def write_all(file: BinaryIO, contents: bytes) -> None:
    """To the caller's open file. An unbuffered one may take only a part, and raises at the next write."""
    rest: bytes | memoryview = contents
    with _naming(getattr(file, "name", None)):
        while rest:
            n_written = file.write(rest)
            if n_written is None and not isinstance(file, io.RawIOBase):
                break  # an object that does not count takes all
            if not n_written:
                raise OSError(errno.EIO, f"The last {len(rest):,} bytes could not be written")
            rest = memoryview(rest)[n_written:]
        _flush(file)


def write_text(target: AnyPath | TextIO, text: str) -> None:
    if isinstance(target, str | os.PathLike):
        return write_file(target, text.encode())
    with _naming(getattr(target, "name", None)):
        target.write(text)
        _flush(target)


def _is_read_only(path: Path) -> bool:
    """A file that no one may write is so for root too."""
    may_write = os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    return not (may_write and path.stat().st_mode & 0o222)


def _copy_access(old: Path, new: Path) -> None:
    """The group and the owner, each if this process may give it, the mode and any access control list."""
    status = old.stat()
    shutil.copystat(old, new)
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)


def _flush(file: Any) -> None:
    if hasattr(file, "flush"):
        file.flush()


@contextmanager
def _naming(path: Any) -> Iterator[None]:
    """The system's error for a write names no file, and a draft's name would mean nothing to the caller."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and isinstance(path, str | os.PathLike):
            error.filename = os.fspath(path)
        raise
