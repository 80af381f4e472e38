"""Arrays of other libraries, and arrays on another GPU than the current one."""

import numpy as np
import pytest

from gpuboost.backends.cuda import runtime
from tests.helpers.families import assert_same_fit, classifier, every_family
from tests.helpers.support import make_table

X, Y = make_table(120, 3, n_classes=2)
WEIGHTS = np.arange(120) % 4


class Tensor:
    """Behaves as PyTorch's does, which shares nothing while it tracks gradients."""

    def __init__(self, array, requires_grad=False, streams=None):
        self.array, self.requires_grad, self.streams = (
            array,
            requires_grad,
            [] if streams is None else streams,
        )

    def detach(self):
        return Tensor(self.array, streams=self.streams)

    def __dlpack_device__(self):
        return (1, 0) if isinstance(self.array, np.ndarray) else (2, 0)

    def __dlpack__(self, stream=None, **options):
        assert not self.requires_grad
        self.streams.append(stream)
        return self.array.__dlpack__(**options) if isinstance(self.array, np.ndarray) else self.array

    @property
    def __cuda_array_interface__(self):
        raise AttributeError if isinstance(self.array, np.ndarray) else RuntimeError("it names no stream")


class InterfaceOnly:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@every_family
def test_a_strided_tensor_is_read_in_place_on_the_current_stream(emulator, family):
    cupy = runtime.cupy
    wide, expected = cupy.asarray(X.repeat(2, axis=1)), classifier(family, device="cpu").fit(X, Y)
    tensor = Tensor(wide[:, ::2], requires_grad=True)
    runtime.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        model = classifier(family).fit(tensor, Tensor(cupy.asarray(Y)))
    assert set(tensor.streams) == {stream}
    assert_same_fit(model, expected)
    emulator.counts.clear()
    found = model.predict_proba(InterfaceOnly(wide[:, ::2]))
    assert emulator.counts["bytes to host"] < X.nbytes / 10
    np.testing.assert_array_equal(found.get(), expected.predict_proba(X))


def test_a_tensor_on_the_host():
    model = classifier("DecisionTree").fit(Tensor(X, requires_grad=True), Y)
    assert_same_fit(model, classifier("DecisionTree").fit(X, Y))


@every_family
@pytest.mark.parametrize(("holder", "worker"), [(1, 0), (0, 1), (1, 1)])
def test_x_may_be_on_any_gpu(emulator, family, holder, worker):
    emulator.n_gpus, whole = 2, (X * 100).astype(np.int32)
    with runtime.using_device(holder):
        table = runtime.cupy.asarray(whole)
    expected = classifier(family, device="cpu").fit(whole, Y, sample_weight=WEIGHTS)
    model = classifier(family, device=f"cuda:{worker}").fit(table, Y, sample_weight=WEIGHTS)
    assert model.device_ == f"cuda:{worker}"
    assert_same_fit(model, expected)
    for method in ("predict", "predict_proba"):
        found = getattr(model, method)(table)
        assert (found._ordinal, runtime.current_device()) == (holder, 0)
        np.testing.assert_array_equal(found.get(), getattr(expected, method)(whole))
