"""An emulated GPU: its limits, its memory, and what has been asked of it."""

import ctypes
import mmap
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gpuboost.backends.cuda import graphs
from tests.emulator.pinned import PinnedPool

POISON = 0xA5
_ALIGNMENT = 16  # less than a device's 256, so that the end of an array lies close to the guard page
_NO_ACCESS = 0
_libc = ctypes.CDLL(None)


def _protect(mapping, start, n_bytes, access):
    address = np.frombuffer(mapping, np.uint8).ctypes.data + start
    _libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(n_bytes), access)
    return address


class DeviceFault(RuntimeError):
    """Something that a real device would refuse, or get silently wrong."""


class OutOfMemoryError(MemoryError):
    """Like CuPy's, it is made of the size that was refused and the total so far."""


def raise_inside(module, kind, *arguments):
    """Raise an error from a frame of that module of CuPy's."""
    exec("raise kind(*arguments)", {"__name__": module, "kind": kind, "arguments": arguments})


@dataclass(eq=False)
class Copy:
    """One from the host. It arrives as late as it may: when something that is ordered after it runs."""

    address: int | None  # of the target, until it has arrived or been freed
    block: int  # the identity of the target's allocation
    sent: bytes
    source: np.ndarray | None  # the caller's own memory, which must not change until the host has waited
    staging: np.ndarray | None  # else CuPy's pinned buffer, if it took one
    queues: set  # those whose further work is ordered after it


@dataclass
class Device:
    seed: int = 0
    n_multiprocessors: int = 2
    threads_per_multiprocessor: int = 256
    shared_bytes: int = 2**16
    memory_bytes: int = 2**30
    n_gpus: int = 1  # they share the memory and the counts, but an array belongs to one of them
    foreign_pool_bytes: int = 0  # if any, CuPy has another allocator, which has taken so much of the memory

    launches: Counter = field(default_factory=Counter)  # by kernel, those inside graphs included
    counts: Counter = field(default_factory=Counter)  # syncs, graph launches, bytes copied and so on
    expressions: set = field(default_factory=set)  # (operation, *dtypes): CuPy compiles a kernel for each
    used_bytes: int = 0
    pooled_bytes: int = 0  # in the free blocks of CuPy's pool
    kept_bytes: int = 0  # in use when the pool last gave its free blocks back
    peak_bytes: int = 0

    def __post_init__(self):
        self._thread = threading.local()
        self._margins = {}
        self._free_mappings = defaultdict(dict)  # by size and address
        self._copies, self._late_fault = [], None
        self.pinned = PinnedPool(self.counts, POISON)
        self.n_launches = self.n_finished_launches = 0
        self.last_uses = {}  # by the address of an array, the last launch that was given it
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
    def queue(self):
        """What the calling thread's work is in order with. See `Stream._queue`."""
        return self.stream and self.stream._queue

    @property
    def current(self):
        """The calling thread's GPU."""
        return getattr(self._thread, "ordinal", 0)

    @current.setter
    def current(self, ordinal):
        self._thread.ordinal = ordinal

    @contextmanager
    def using(self, ordinal):
        outer, self.current = self.current, ordinal
        try:
            yield
        finally:
            self.current = outer

    @property
    def capture(self):
        """The launches captured so far on the current stream, or None if it is not capturing."""
        return self.stream and self.stream.captured

    def forbid_in_capture(self, what):
        if self.capture is not None or graphs.recording.launches is not None:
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

    @property
    def driver_free_bytes(self):
        return self.memory_bytes - (self.foreign_pool_bytes or self.used_bytes + self.pooled_bytes)

    def _take_mapping(self, inner, n_bytes):
        """`inner` bytes of pages between two that cannot be touched. The pool has no block to split."""
        if self.foreign_pool_bytes and self.used_bytes + n_bytes > self.foreign_pool_bytes:
            raise_inside("cupy.cuda.memory", MemoryError, "std::bad_alloc: out_of_memory: pool size exceeded")
        if self.used_bytes + n_bytes > self.memory_bytes:
            raise_inside("cupy.cuda.memory", OutOfMemoryError, n_bytes, self.used_bytes)
        if self.used_bytes + self.pooled_bytes + n_bytes > self.memory_bytes:
            self.free_all_blocks()
        if free := self._free_mappings[inner]:
            mapping, n_pooled = free.pop(min(free.copy()))
            self.pooled_bytes -= n_pooled
        else:
            mapping = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
            self.counts["driver allocations"] += n_bytes > 0
            _protect(mapping, 0, len(mapping), _NO_ACCESS)
        _protect(mapping, mmap.PAGESIZE, inner, mmap.PROT_READ | mmap.PROT_WRITE)
        return mapping

    def free_all_blocks(self):
        with self._lock:
            self._free_mappings.clear()
            self.pooled_bytes, self.kept_bytes = 0, self.used_bytes

    def allocate(self, n_bytes):
        """Poisoned bytes, from the pool if it has a block of as many pages."""
        self.forbid_in_capture("allocation")
        self.busy_gpus.add(self.current)
        self.counts["allocations"] += n_bytes > 0
        padded = -(-n_bytes // _ALIGNMENT) * _ALIGNMENT
        inner = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            mapping = self._take_mapping(inner, n_bytes)
        whole = np.frombuffer(mapping, np.uint8)
        whole[mmap.PAGESIZE : -mmap.PAGESIZE] = POISON
        start = mmap.PAGESIZE + inner - padded
        block = np.frombuffer(mapping, np.uint8, n_bytes, start)  # the base of every view of it
        with self._lock:
            before = whole[max(mmap.PAGESIZE, start - 64) : start]
            self._margins[id(block)] = before, whole[start + n_bytes : -mmap.PAGESIZE]
            self.used_bytes += n_bytes
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        weakref.finalize(block, self._release, id(block), mapping, n_bytes, self.queue).atexit = False
        return block

    def _release(self, key, mapping, n_bytes, queue):
        with self._lock:
            del self._margins[key]
            self.used_bytes -= n_bytes
            for copy in self._copies:
                if copy.block == key and copy.address is not None:
                    copy.address = None
                    if queue not in copy.queues:
                        self._late_fault = "an array was freed while another stream was copying to it"
            if not self.foreign_pool_bytes:
                address = _protect(mapping, 0, len(mapping), _NO_ACCESS)
                self._free_mappings[len(mapping) - 2 * mmap.PAGESIZE][address] = mapping, n_bytes
                self.pooled_bytes += n_bytes

    def check_margins(self, kernel):
        with self._lock:
            margins = [margin for pair in list(self._margins.values()) for margin in pair]
            if margins and (np.concatenate(margins) != POISON).any():
                raise DeviceFault(f"{kernel}: write just outside an allocation")

    def note_launch(self, arguments):
        self.forbid_in_capture("a launch that bypasses Gpu.launch")
        self.deliver()
        self.n_launches += 1
        self.last_uses.update(dict.fromkeys(np.frombuffer(arguments, np.uint64).tolist(), self.n_launches))

    def start_copy(self, target, sent, queue, source=None, staging=None):
        """Queue a copy of the bytes `sent`. Until it arrives, the contiguous `target` holds poison."""
        self.note_upload(len(sent))
        if sent:
            with self._lock:
                ctypes.memset(target.ctypes.data, POISON, len(sent))
                self._copies.append(Copy(target.ctypes.data, id(target.base), sent, source, staging, {queue}))

    def copies_before(self, queue):
        """Those that work on `queue` is ordered after, and that the host has not waited for."""
        return [copy for copy in self._copies if queue in copy.queues]

    def deliver(self, copies=None):
        """Let copies arrive; by default, those that the calling thread's next work comes after."""
        with self._lock:
            for copy in self.copies_before(self.queue) if copies is None else copies:
                if copy.address is not None:
                    ctypes.memmove(copy.address, copy.sent, len(copy.sent))
                if copy.staging is not None:
                    self.pinned.finished_uploads.append(copy.staging)
                copy.address = copy.staging = None
                if copy.source is None and copy in self._copies:
                    self._copies.remove(copy)

    def synchronize(self):
        """Wait for the calling thread's stream."""
        self.wait_for(self.copies_before(self.queue), self.n_launches)

    def wait_for(self, copies, n_launches):
        self.forbid_in_capture("synchronisation")
        self.counts["syncs"] += 1
        with self._lock:
            self.n_finished_launches = max(self.n_finished_launches, n_launches)
            self.deliver(copies)
            fault, self._late_fault = self._late_fault, None
            for copy in filter(self._copies.__contains__, copies):
                self._copies.remove(copy)
                if copy.source.tobytes() != copy.sent:
                    fault = "host memory changed while it was being copied"
        if fault:
            raise DeviceFault(fault)
