"""The emulator is at least as strict as a GPU, and offers nothing that CuPy lacks."""

import inspect
import platform
from functools import partial
from types import SimpleNamespace

import cupy as real_cupy
import numpy as np
import pytest

from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import Gpu, Shape
from gpuboost.backends.cuda.source import COMPILE_OPTIONS, Variant
from tests.emulator import Device, DeviceFault, arrays, kernels, make_cupy, streams
from tests.emulator.kernels import checking_races, counting_traffic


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


def test_blocks_give_way_at_atomics_and_keep_their_shared_memory():
    body = """
        __shared__ int own[1];
        if (threadIdx.x == 0) own[0] = dynamic[0] = blockIdx.x;
        __syncthreads();
        if (threadIdx.x > 0) return;
        const int first = atomicAdd(out + 63, 1), second = atomicAdd(out + 63, 1);
        out[blockIdx.x] = own[0] == int(blockIdx.x) && dynamic[0] == own[0] ? second - first : -1;"""
    gaps = run(make_cupy(Device()), body, blocks=32, shared_mem=4)[:32]
    assert gaps.min() == 1 < gaps.max()


def last_block_sums(
    store="out[blockIdx.x] = 1;", release="__threadfence();", load="__ldcg(out + i)", then=""
):
    """Each block stores a 1, and the last to finish adds them up in out[62]."""
    return f"""
        __shared__ bool is_last;
        if (threadIdx.x == 40) {{ {store} }}
        __syncthreads();
        if (threadIdx.x == 0) {{ {release} is_last = atomicAdd(out + 63, 1) == int(gridDim.x) - 1; }}
        __syncthreads();
        {then}
        if (is_last && threadIdx.x == 9) for (unsigned i = 0; i < gridDim.x; ++i) out[62] += {load};"""


def test_a_store_after_the_counter_changes_the_result_for_some_seed():
    def sums(body):
        return {run(make_cupy(Device(seed)), body, blocks=8)[62] for seed in range(8)}

    assert sums(last_block_sums()) == {8}
    late = "if (threadIdx.x == 0) out[blockIdx.x] = 1; __syncthreads();"
    assert min(sums(last_block_sums(store="", then=late))) < 8


@pytest.mark.parametrize(
    "body",
    [
        last_block_sums(),
        last_block_sums(store="out[blockIdx.x] = 1; __threadfence();", release=""),
        last_block_sums(load="out[i]", then="if (is_last) __threadfence();"),
        last_block_sums(load="((volatile int*)out)[i]"),
        last_block_sums(then="if (is_last && threadIdx.x == 0) out[63] = 0;"),
        "out[62] = 8;",
        "if (int(blockIdx.x) + 1 > out[62]) atomicMax(out + 62, int(blockIdx.x) + 1);",
    ],
    ids=[
        "one fence",
        "the writer's fence",
        "the reader's fence",
        "volatile",
        "a reset",
        "one value",
        "a maximum",
    ],
)
def test_ordered_and_harmless_accesses_are_no_race(cupy, body):
    with checking_races():
        assert run(cupy, body, blocks=8)[62] == 8


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (last_block_sums(release=""), "between blocks"),
        (last_block_sums(store="atomicAdd(out + blockIdx.x, 1);", release=""), "between blocks"),
        (last_block_sums(store="__threadfence(); out[blockIdx.x] = 1;", release=""), "between blocks"),
        (last_block_sums().replace("__syncthreads();", "", 1), "a race"),
        (last_block_sums(load="out[i]"), "stale in L1"),
        ("if (threadIdx.x == 0) out[0] += 1;", r"between blocks.*\n  at .*out\[0\] \+= 1"),
        ("dynamic[threadIdx.x] = 1; if (dynamic[threadIdx.x ^ 1] == 7) out[0] = 1;", "within a block"),
    ],
    ids=["no fence", "unfenced atomics", "early fence", "no barrier", "cached", "lost update", "in a warp"],
)
def test_races_are_caught_whatever_the_result(cupy, body, fault):
    with checking_races(), pytest.raises(DeviceFault, match=fault):
        run(cupy, body, blocks=8, shared_mem=256)


def traffic_of(cupy, body, **shape):
    with counting_traffic() as traffic:
        run(cupy, body, **shape)
    return +traffic["kernel"]


@pytest.mark.parametrize(
    ("index", "n_sectors", "n_distinct"),
    [("threadIdx.x", 8, 8), ("0", 2, 1), ("threadIdx.x % 32 + 1", 10, 5), ("threadIdx.x * 8 % 64", 16, 8)],
)
def test_a_warp_s_loads_are_coalesced_into_sectors(cupy, index, n_sectors, n_distinct):
    counts = traffic_of(cupy, f"dynamic[threadIdx.x] = out[{index}];", blocks=3, shared_mem=256)
    assert counts == {"launches": 1, "sectors loaded": 3 * n_sectors, "distinct sectors loaded": n_distinct}


def test_each_pass_of_a_loop_is_a_request_and_atomics_are_counted(cupy):
    body = """
        for (unsigned i = 0; i < blockDim.x / 16; ++i) out[threadIdx.x % 16 * 4 + i] = 1;
        atomicAdd(dynamic, 1);
        if (threadIdx.x < 5) atomicAdd(out, 1);"""
    counts = traffic_of(cupy, body, shared_mem=4)
    assert (counts["sectors stored"], counts["distinct sectors stored"]) == (2 * 4 * 8 + 1, 8)
    assert (counts["shared atomics"], counts["global atomics"]) == (64, 5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64's instructions are recognised")
def test_float64_is_counted_for_a_warp_if_any_lane_needs_it(cupy):
    body = "double* x = (double*)out; if (threadIdx.x % 64 < 3) x[threadIdx.x] = (x[8] + 1) / (x[9] + 3);"
    counts = traffic_of(cupy, body, blocks=5)
    assert (counts["float64 operations"], counts["float64 divisions"]) == (5 * 3, 5)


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
