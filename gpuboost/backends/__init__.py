"""Everything that knows about devices. The rest of the package imports neither CuPy nor Numba."""

from gpuboost.backends.devices import DeviceUnavailableError, open_backend, open_prediction_backend
from gpuboost.backends.interface import Backend
from gpuboost.backends.memory import DeviceMemoryError

__all__ = [
    "Backend",
    "DeviceMemoryError",
    "DeviceUnavailableError",
    "open_backend",
    "open_prediction_backend",
]
