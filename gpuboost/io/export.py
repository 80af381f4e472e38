"""`to_onnx`, which imports the optional `onnx` package only when it is called."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from gpuboost.export import check_exportable
from gpuboost.io.files import AnyPath, write_file
from gpuboost.training.params import check_choice


def to_onnx(model: Any, path: AnyPath | None = None, *, dtype: Any = "float32") -> Any:
    """An estimator or a Booster as an `onnx.ModelProto`, which is also written to `path` if there is one.

    Its input is "X", (n_rows, n_features) of `dtype`, float32 or float64. A classifier's outputs are "label"
    and "probabilities", and any other model's is "prediction". It warns of input that it reads differently.
    """
    check_exportable(model)
    check_choice("dtype", np.dtype(dtype).name, ["float32", "float64"])
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package: pip install onnx")
    from gpuboost.io.onnx.models import build

    built = build(model, np.dtype(dtype))
    if path is not None:
        write_file(path, built.SerializeToString())
    return built
