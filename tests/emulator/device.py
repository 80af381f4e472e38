"""An emulated GPU: its limits, its memory, and what has been asked of it."""

import ctypes
import mmap
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

POISON = 0xA5
_ALIGNMENT = 16  # less than a device's 256, so that the end of an array lies close to the guard page
_libc = ctypes.CDLL(None)


class DeviceFault(RuntimeError):
    """Something that a real device would refuse, or get silently wrong."""


class OutOfMemoryError(MemoryError):
    """Like CuPy's, it is made of the size that was refused and the total so far."""


@dataclass
class Device:
    seed: int = 0
    n_multiprocessors: int = 2
    threads_per_multiprocessor: int = 256
    shared_bytes: int = 2**16
    memory_bytes: int = 2**30
    n_gpus: int = 1  # they share the memory and the counts, but an array belongs to one of them

    launches: Counter = field(default_factory=Counter)  # by kernel, those inside graphs included
    counts: Counter = field(default_factory=Counter)  # syncs, graph launches, bytes copied and so on
    expressions: set = field(default_factory=set)  # (operation, *dtypes): CuPy compiles a kernel for each
    used_bytes: int = 0
    kept_bytes: int = 0  # in use when the pool last gave its free blocks back
    peak_bytes: int = 0

    def __post_init__(self):
        self._thread = threading.local()
        self._margins = {}
        self._pending_copies = []
        self.n_launches, self.last_uses = (
            0,
            {},
        )  # by the address of an array, the last launch that was given it
        self.busy_gpus = set()  # which may not have finished writing an array
        self._lock = threading.RLock()

    @property
    def stream(self):
        """The calling thread's current stream, or None for the default one."""
        return getattr(self._thread, "stream", None)

    @stream.setter
    def stream(self, stream):
        self._thread.stream = stream

    @property
    def current(self):
        """The calling thread's GPU."""
        return getattr(self._thread, "ordinal", 0)

    @contextmanager
    def using(self, ordinal):
        outer, self._thread.ordinal = self.current, ordinal
        try:
            yield
        finally:
            self._thread.ordinal = outer

    @property
    def capture(self):
        """The launches captured so far on the current stream, or None if it is not capturing."""
        return self.stream and self.stream.captured

    def forbid_in_capture(self, what):
        if self.capture is not None:
            raise DeviceFault(f"{what} during graph capture")

    def note_operation(self, expression=None):
        """A CuPy call that queues work. A memset, a plain copy and a sort have no kernel to compile."""
        self.forbid_in_capture("an array operation")
        self.counts["array operations"] += 1
        if expression:
            self.expressions.add(expression)

    def note_upload(self, n_bytes):
        self.forbid_in_capture("a copy from the host")
        self.counts.update({"uploads": int(n_bytes > 0), "bytes to device": n_bytes})

    def allocate(self, n_bytes):
        """Poisoned bytes between two pages that cannot be touched."""
        self.forbid_in_capture("allocation")
        self.busy_gpus.add(self.current)
        self.counts["allocations"] += n_bytes > 0
        if self.used_bytes + n_bytes > self.memory_bytes:
            raise OutOfMemoryError(n_bytes, self.used_bytes)
        padded = -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        inner = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
        whole = np.frombuffer(mapping, np.uint8)
        for guard in (0, mmap.PAGESIZE + inner):
            _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + guard), mmap.PAGESIZE, 0)
        whole[mmap.PAGESIZE : -mmap.PAGESIZE] = POISON
        start = mmap.PAGESIZE + inner - padded
        block = np.frombuffer(mapping, np.uint8, n_bytes, start)  # the base of every view of it
        with self._lock:
            before = whole[max(mmap.PAGESIZE, start - 64) : start]
            self._margins[id(block)] = before, whole[start + n_bytes : -mmap.PAGESIZE]
            self.used_bytes += n_bytes
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        weakref.finalize(block, self._release, id(block), n_bytes)
        return block

    def _release(self, key, n_bytes):
        with self._lock:
            del self._margins[key]
            self.used_bytes -= n_bytes

    def check_margins(self, kernel):
        with self._lock:
            margins = [margin for pair in list(self._margins.values()) for margin in pair]
            if margins and (np.concatenate(margins) != POISON).any():
                raise DeviceFault(f"{kernel}: write just outside an allocation")

    def note_launch(self, arguments):
        self.n_launches += 1
        self.last_uses.update(dict.fromkeys(np.frombuffer(arguments, np.uint64).tolist(), self.n_launches))

    def start_copy(self, source):
        """Note that the device is reading `source`, which must stay as it is until the copy is waited for."""
        self._pending_copies.append(copy := (source, source.tobytes()))
        return copy

    def synchronize(self, up_to=None):
        """Wait for everything, or for the copies up to and including `up_to`."""
        self.forbid_in_capture("synchronisation")
        self.counts["syncs"] += 1
        places = [i for i, copy in enumerate(self._pending_copies) if up_to is None or copy is up_to]
        for _ in range(max(places, default=-1) + 1):
            source, sent = self._pending_copies.pop(0)
            if source.tobytes() != sent:
                raise DeviceFault("host memory changed while it was being copied")

    def last_copy(self):
        return self._pending_copies[-1] if self._pending_copies else None
