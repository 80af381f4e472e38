"""`python -m gpuboost`: what is installed, which devices work, and whether they agree."""

import platform
import sys

import numpy as np
import sklearn

from gpuboost import XGBClassifier, __version__
from gpuboost.backends.devices import describe_backends


def backends_agree() -> bool:
    random = np.random.default_rng(0)
    X = random.standard_normal((2000, 6), np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] > random.logistic(size=len(X))
    X[random.random(X.shape) < 0.1] = np.nan
    on_cpu, on_gpu = (
        XGBClassifier(n_estimators=5, subsample=0.8, device=name).fit(X, y) for name in ("cpu", "cuda")
    )
    return on_cpu.ensemble_.equals(on_gpu.ensemble_) and np.array_equal(
        on_cpu.predict_proba(X), on_gpu.predict_proba(X)
    )


def main() -> int:
    lines = {
        "gpuboost": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "scikit-learn": sklearn.__version__,
        **describe_backends(),
    }
    for name, text in lines.items():
        print(f"{name:<14}{text}", flush=True)
    if "cuda:0" not in lines or lines["cpu"].startswith("not usable"):
        return 0
    print("Training a small model on both backends...", flush=True)
    if "cuda" not in lines and backends_agree():  # that line says that the known answer was wrong
        print("The GPU and the CPU gave the same model, bit for bit.")
        return 0
    print("FAILED: the GPU and the CPU gave different models. Use device='cpu', and report the lines above.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
