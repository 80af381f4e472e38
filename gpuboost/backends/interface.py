"""What a device must be able to do. Each part has a file of its own, here and in each backend."""

from contextlib import AbstractContextManager

from gpuboost.backends.binning import Binning
from gpuboost.backends.growing import Growing
from gpuboost.backends.linear import Linear
from gpuboost.backends.memory import Arrays
from gpuboost.backends.objectives import Objectives
from gpuboost.backends.predict import Predicting


class Backend(Binning, Growing, Objectives, Predicting, Linear, Arrays, AbstractContextManager["Backend"]):
    """One device, for the length of a `with` block. It may be entered again afterwards.

    A table is a 2-D float32 or float64 array, on the host or on a GPU. All other arrays are the backend's
    own. Every method gives the same bits on every backend, unless it says otherwise.
    """
