"""Everything that knows about devices. The rest of the package imports neither CuPy nor Numba."""

from gpuboost.backends.devices import DeviceUnavailableError, open_backend, open_prediction_backend
from gpuboost.backends.interface import Backend

__all__ = ["Backend", "DeviceUnavailableError", "open_backend", "open_prediction_backend"]
