"""Whether a GPU works."""

import numpy as np

from gpuboost.backends.cuda.backend import CudaBackend


def check_device(ordinal: int) -> None:
    """Raise whatever goes wrong in compiling and running one of CuPy's kernels and one of ours."""
    with CudaBackend(ordinal, returns_memory=False) as backend:
        backend.download(backend.log(backend.zeros((1,), np.float64) + 1.0))
