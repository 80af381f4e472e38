"""The emulator is at least as strict as a GPU, and offers nothing that CuPy lacks."""

import inspect
from functools import partial
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np
import pytest

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import COMPILE_OPTIONS, Variant
from tests.emulator import Device, DeviceFault, arrays, kernels, make_cupy, streams


@pytest.fixture
def cupy():
    return make_cupy(Device())


def run(cupy, body, threads=64, blocks=1, shared_mem=0):
    """The 64 integers that a kernel of this body leaves in `out`."""
    code = f'extern __shared__ int dynamic[];\nextern "C" __global__ void kernel(int* out) {{ {body} }}'
    kernel = cupy.RawModule(code=code, options=COMPILE_OPTIONS).get_function("kernel")
    out = cupy.zeros(64, np.int32)
    kernel((blocks,), (threads,), (np.uintp(out.data.ptr),), shared_mem=shared_mem)
    return out.get()


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("out[threadIdx.x + 1] = 1;", "outside any allocation"),
        ("out[0] = out[threadIdx.x + 1];", "outside any allocation"),
        ("out[int(threadIdx.x) - 1] = 1;", "write just outside"),
        ("*(long long*)(out + 1) = 1;", "misaligned"),
        ("out[0] = 2147483647 + int(threadIdx.x);", "undefined arithmetic"),
        ("__shared__ int few[8]; few[threadIdx.x] = 1; out[0] = few[0];", "bad index"),
        ("dynamic[threadIdx.x] = 1;", "past the end of shared memory"),
        ("if (threadIdx.x < 32) __syncthreads();", "missed a barrier"),
        ("if (threadIdx.x % 2) out[0] = __shfl_sync(~0u, 1, 0);", "missed a warp operation"),
    ],
)
def test_faults_are_caught(cupy, body, fault):
    with pytest.raises(DeviceFault, match=fault):
        run(cupy, body, shared_mem=128)
    assert run(cupy, "out[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);")[:3].tolist() == [1, 0, 3]


def test_new_memory_is_poisoned(cupy):
    poison = np.frombuffer(b"\xa5" * 4, np.int32)[0]
    body = "__shared__ int own[64]; out[threadIdx.x] = own[threadIdx.x] & dynamic[0]; own[threadIdx.x] = 0;"
    assert (run(cupy, body, blocks=2, shared_mem=4) == poison).all()
    assert (cupy.empty(3, np.int32).get() == poison).all()


@pytest.mark.parametrize(
    ("index", "shape"), [("threadIdx.x", {}), ("blockIdx.x", {"blocks": 63, "threads": 32})]
)
def test_the_seed_shuffles_the_order(index, shape):
    body = f"if ({index} < 63) out[{index}] = atomicAdd(out + 63, 1);"
    orders = [run(make_cupy(Device(seed)), body, **shape).tolist() for seed in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("shape", [{"blocks": 0}, {"threads": 1056}, {"shared_mem": 49 * 1024}])
def test_launch_limits(cupy, shape):
    with pytest.raises(DeviceFault):
        run(cupy, "out[0] = 1;", **shape)


def test_rules_of_capture(cupy):
    array = cupy.zeros(3)
    with pytest.raises(DeviceFault, match="non-blocking"):
        cupy.cuda.get_current_stream().begin_capture()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for forbidden in (array.get, lambda: cupy.zeros(1), lambda: array.set(np.zeros(3))):
            with pytest.raises(DeviceFault, match="during graph capture"):
                forbidden()


def test_pinned_memory_must_not_change_during_a_copy(cupy):
    source, stream = np.zeros(3), cupy.cuda.get_current_stream()
    cupy.empty(3).set(source, stream=stream)
    source += 1
    with pytest.raises(DeviceFault, match="while it was being copied"):
        stream.record().synchronize()


def test_host_and_device_arrays_do_not_mix(cupy):
    on_device, on_host = cupy.ones(3), np.ones(3)
    for mix in (np.add, lambda a, b: a + b, lambda a, b: b + a, cupy.maximum, lambda a, _: np.asarray(a)):
        with pytest.raises(TypeError):
            mix(on_device, on_host)


def test_floats_round_as_a_device_may(cupy):
    values = cupy.asarray(np.array([2.0, 3.0]))
    assert float(values.sum()) != 5.0
    assert (cupy.log(values).get() != np.log([2.0, 3.0])).all()
    assert not (cupy.asarray(np.float32([1e-42])) > 0).get()


def test_the_launcher_checks_arguments(emulator):
    values, shape = runtime.cupy.ones(8), Shape((1,), 32)
    launch = partial(Gpu(0).launch, "gradients.compute_logs", Variant(), shape)
    for wrong in (np.ones(8), values[::2], values.astype(np.float32)):
        with pytest.raises(TypeError, match="argument values"):
            launch(wrong, values, 4)
    for arguments in [(values, values), (values, values, 4.0), (values, values, 2**63)]:
        with pytest.raises((TypeError, ValueError, OverflowError)):
            launch(*arguments)
    assert not emulator.launches


def parameter_names(function):
    """Compiled functions have no signature, but their docstrings open with one."""
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:
        opening = function.__doc__.split("(")[1].split(")")[0]
        return [part.split("=")[0].split()[-1] for part in opening.split(",") if part.strip()]


def pairs_of(ours, theirs):
    for name, member in vars(ours).items():
        if not name.startswith("_") and name != "captured":
            assert hasattr(theirs, name), f"{theirs} has no {name}"
            yield name, member, getattr(theirs, name)
            if isinstance(member, SimpleNamespace):
                yield from pairs_of(member, getattr(theirs, name))


def test_names_and_signatures_are_cupy_s(cupy):
    classes = [(arrays.ndarray, real_cupy.ndarray), (kernels.RawModule, real_cupy.RawModule)]
    classes += [
        (kernels.RawKernel, real_cupy.RawKernel),
        (cupy.get_default_memory_pool(), real_cupy.cuda.MemoryPool),
    ]
    classes += [
        (getattr(streams, name), getattr(real_cupy.cuda, name)) for name in ("Stream", "Event", "Graph")
    ]
    n_compared = 0
    for ours, theirs in [(cupy, real_cupy), *classes]:
        for name, member, real in pairs_of(ours, theirs):
            if callable(member) and name not in ("ndarray", "OutOfMemoryError"):
                wanted = set(inspect.signature(member).parameters) - {"self", "operands", "shape"}
                assert not wanted or wanted <= set(parameter_names(real)), name
                n_compared += 1
    assert n_compared > 40
