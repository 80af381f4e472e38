"""CuPy's pool of pinned host memory, which rounds each size up to a power of two and keeps the block."""

import weakref
from collections import defaultdict

import numpy as np

_SMALLEST_BLOCK = 512


class PinnedPool:
    def __init__(self, counts, poison):
        self._counts, self._poison = counts, poison
        self._free, self._in_use = defaultdict(list), {}
        self.finished_uploads = []  # their buffers are held until the next request
        self.held_bytes = self.peak_bytes = 0

    def allocate(self, size):
        self.finished_uploads.clear()
        if not size:
            return np.empty(0, np.uint8)
        rounded = max(1 << (size - 1).bit_length(), _SMALLEST_BLOCK)
        try:
            block = self._free[rounded].pop()
        except IndexError:
            block = np.empty(rounded, np.uint8)
            self._counts["pinned allocations"] += 1
            self.held_bytes += rounded
            self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        buffer = np.frombuffer(memoryview(block), np.uint8)  # the base of every view of it
        self._in_use[id(block)] = block
        weakref.finalize(buffer, self._release, block)
        return buffer

    def _release(self, block):
        block[...] = self._poison  # as its next user would
        self._free[len(block)].append(self._in_use.pop(id(block)))

    def without_claim(self, array):
        """The bytes of a contiguous array, in a view that does not keep them from going back to the pool."""
        for block in list(self._in_use.values()):
            if 0 <= (start := array.ctypes.data - block.ctypes.data) < len(block):
                return block[start : start + array.nbytes]
        return array

    def free_all_blocks(self):
        free, self._free = self._free, defaultdict(list)
        self.held_bytes -= sum(size * len(blocks) for size, blocks in free.items())
