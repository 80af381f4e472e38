"""Device arrays: NumPy underneath, but never mixing with host arrays, and rounding as a device may."""

import operator
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from tests.emulator.device import DeviceFault, raise_inside

_DTYPES = set(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))


def unwrap(value):
    """The NumPy side of an operand."""
    if isinstance(value, ndarray):
        return value._host
    if isinstance(value, np.ndarray | list):
        raise TypeError(f"Unsupported type {type(value)}: a host array cannot be an operand on the device")
    return value


def flushed(value):
    """CuPy compiles with -ftz=true, so its float32 operations take subnormals for zero."""
    if getattr(value, "dtype", None) == np.float32:
        return np.where(abs(value) < np.finfo(np.float32).tiny, np.float32(0), value)
    return value


def inexact(result):
    """A float result whose last bit depends on the device."""
    return np.nextafter(result, np.inf) if result.dtype.kind == "f" else result


def empty(device, shape, dtype, order="C"):
    if np.dtype(dtype) not in _DTYPES:
        raise TypeError(f"Unsupported dtype {dtype}")
    block = device.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(device, block.view(dtype).reshape(shape, order=order))


def expression(name, *operands):
    """What tells CuPy's kernels apart. A Python number takes the type of the array beside it."""
    return (name, *(x.dtype.name for x in operands if hasattr(x, "dtype")))


def new_array(device, values, kernel=None, keeps_order=False):
    """The result of an array operation, which runs the `kernel` of that `expression` if it needs one.

    Unlike NumPy's, CuPy's results are in C order, except for conversions.
    """
    values = np.asarray(values)
    array = empty(device, values.shape, values.dtype, "F" if keeps_order and values.flags.fnc else "C")
    array._host[...] = values
    if array.size:
        device.note_operation(kernel)
    return array


def uploaded(device, values):
    """CuPy copies a host array to a buffer of its pinned pool, and queues a copy from there."""
    order = "F" if values.flags.fnc else "C"
    array = empty(device, values.shape, values.dtype, order)
    staging = device.pinned.allocate(values.nbytes)
    device.start_copy(array._memory, values.tobytes(order), device.queue, staging=staging)
    return array


def _allocate_workspace(device, n_bytes):
    """Thrust's, for a sort. Whatever the allocator raises comes out as a plain MemoryError."""
    with suppress(MemoryError):
        device.allocate(n_bytes)
        return
    raise_inside("cupy.cuda.thrust", MemoryError, "std::bad_alloc")


def _index(device, key):
    """A NumPy index, and whether it has arrays. CuPy uploads host ones, and waits to count a mask."""
    parts = key if isinstance(key, tuple) else (key,)
    arrays = [part for part in parts if isinstance(part, ndarray | np.ndarray | list)]
    for part in arrays:
        if not isinstance(part, ndarray):
            device.note_upload((part := np.asarray(part)).nbytes)
        if part.dtype == bool:
            device.note_operation(("scan", "bool"))
            device.synchronize()
    return tuple(part._host if isinstance(part, ndarray) else part for part in parts), bool(arrays)


def _copy_kernel(source, target):
    is_plain = source.flags.c_contiguous and target.flags.c_contiguous
    is_plain = is_plain and (source.dtype, source.size) == (target.dtype, target.size)
    return None if is_plain else expression("copy", source, target)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, device, host):
        self._device, self._memory, self._ordinal = device, host, device.current

    @property
    def _host(self):
        """The values, for an operation. Only some pairs of real GPUs can read each other's memory."""
        if self._ordinal != self._device.current:
            raise DeviceFault(f"an array of GPU {self._ordinal} is used on GPU {self._device.current}")
        self._device.deliver()
        return self._memory

    shape = property(lambda self: self._memory.shape)
    strides = property(lambda self: self._memory.strides)
    dtype = property(lambda self: self._memory.dtype)
    ndim = property(lambda self: self._memory.ndim)
    size = property(lambda self: self._memory.size)
    nbytes = property(lambda self: self._memory.nbytes)
    flags = property(lambda self: self._memory.flags)
    data = property(lambda self: SimpleNamespace(ptr=self._memory.ctypes.data, device_id=self._ordinal))
    device = property(lambda self: self._device.using(self._ordinal))
    T = property(lambda self: self._view(self._memory.T))
    __cuda_array_interface__ = property(lambda self: self._memory.__array_interface__)

    def __len__(self):
        return len(self._memory)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use .get().")

    def __iter__(self):
        raise DeviceFault("iterating over a device array launches a kernel for each item")

    def _view(self, memory):
        with self.device:
            return ndarray(self._device, memory)

    def _view_or_copy(self, select, kernel):
        result = select(self._memory)
        if isinstance(result, np.ndarray) and (not self.size or np.may_share_memory(result, self._memory)):
            return self._view(result)
        return new_array(self._device, select(self._host), kernel)

    def __getitem__(self, key):
        index, has_arrays = _index(self._device, key)
        if not has_arrays and not any(part is ... for part in index):
            index = (*index, ...)  # in CuPy, a single item is a view too
        return self._view_or_copy(lambda values: values[index], expression("take", self))

    def __setitem__(self, key, value):
        index, has_arrays = _index(self._device, key)
        target, source = np.asarray(self._host[index]), unwrap(value)
        if has_arrays:
            kernel = expression("scatter", self)
        elif not isinstance(value, ndarray):
            kernel = None if value == 0 and target.flags.c_contiguous else expression("fill", self)
        elif source.__array_interface__ == target.__array_interface__:
            return  # the second half of `array[part] += 1`
        else:
            kernel = _copy_kernel(source, target)
        if target.size:
            self._device.note_operation(kernel)
        self._host[index] = source

    def fill(self, value):
        self[...] = value

    def view(self, dtype):
        return ndarray(self._device, self._host.view(dtype))

    def reshape(self, *shape):
        return self._view_or_copy(lambda values: values.reshape(*shape), expression("copy", self, self))

    def swapaxes(self, axis1, axis2):
        return ndarray(self._device, self._host.swapaxes(axis1, axis2))

    def take(self, indices, axis=None):
        return new_array(self._device, self._host.take(unwrap(indices), axis), expression("take", self))

    def copy(self):
        return new_array(self._device, self._host.copy(), _copy_kernel(self, self))

    def ravel(self):
        return self._view_or_copy(np.ravel, expression("copy", self, self))

    def astype(self, dtype, *, copy=True):
        if dtype == self.dtype and not copy:
            return self
        result = flushed(self._host).astype(dtype)
        return new_array(self._device, result, _copy_kernel(self, result), keeps_order=True)

    def sort(self, axis=-1):
        if not self.flags.c_contiguous:
            raise NotImplementedError("Sorting non-contiguous array is not supported.")
        _allocate_workspace(self._device, self.nbytes)
        self._device.note_operation()
        self._host.sort(axis)

    def argsort(self):
        order = new_array(self._device, flushed(self._host).argsort(kind="stable"))
        _allocate_workspace(self._device, self.nbytes + order.nbytes)
        return order

    def sum(self, axis=None):
        return new_array(self._device, inexact(self._host.sum(axis)), expression("sum", self))

    def argmax(self, axis=None):
        return new_array(self._device, flushed(self._host).argmax(axis), expression("argmax", self))

    def get(self, *, out=None):
        if not self.flags.forc:
            self._device.note_operation(expression("copy", self, self))
        self._device.synchronize()
        self._device.counts["bytes to host"] += self.nbytes
        if out is None:
            return self._memory.copy(order="C")
        if (out.dtype, out.shape) != (self.dtype, self.shape):
            raise TypeError("get needs an array of the same shape and type")
        out[...] = self._memory
        return out

    def set(self, arr, stream=None):
        if (arr.dtype, arr.shape) != (self.dtype, self.shape) or not self.flags.c_contiguous:
            raise ValueError("set needs a contiguous array of the same shape and type")
        if stream is None:
            self._device.start_copy(self._host, arr.tobytes(), self._device.queue)
        else:
            stream._start_copy(self._host, np.ascontiguousarray(arr))


def operation(function, rounds=lambda result: result):
    """`function` of NumPy's as an operation on device arrays."""

    def apply(*operands):
        arrays = [operand for operand in operands if isinstance(operand, ndarray)]
        if not arrays:
            raise TypeError(f"{function.__name__} was given no device array")
        result = rounds(function(*(flushed(unwrap(x)) for x in operands)))
        return new_array(arrays[0]._device, result, expression(function.__name__, *operands))

    return apply


def _in_place(apply):
    def update(self, other):
        np.copyto(self._host, apply(self, other)._host, casting="same_kind")
        self._device.counts["allocations"] -= self.size > 0  # only the emulator needs a temporary
        return self

    return update


for _name in "add sub mul truediv floordiv mod and or xor rshift".split():
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", operation(_function))
    setattr(ndarray, f"__r{_name}__", lambda a, b, function=_function: operation(function)(b, a))
for _name in "add sub mul truediv and or xor".split():
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(ndarray, f"__{_name}__")))
for _name in "eq ne lt le gt ge neg abs invert".split():
    setattr(ndarray, f"__{_name}__", operation(getattr(operator, _name)))
for _name in "min max any".split():
    setattr(ndarray, _name, operation(getattr(np, _name)))
for _type in (bool, int, float):
    setattr(ndarray, f"__{_type.__name__}__", lambda self, convert=_type: convert(self.get()))
ndarray.__pow__ = operation(operator.pow, inexact)
