"""Test, sanitize and time gpuboost on a GPU, from a checkout, in under nine minutes."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import ROOT
from benchmarks.gpu_visit.steps import Step, run_steps

SECONDS = 520  # leaves 20 of the nine minutes for starting and cleaning up
FILES = "visit.json visit.log sanitizer.log kernels.json results.json results.md results.png".split()


def plan(out: Path, wheels: Sequence[Path], site: Path) -> list[Step]:
    """The steps, most valuable first. Their shares add up to SECONDS."""
    python = [sys.executable, "-m"]
    install = "pip install --no-index --no-deps --no-compile --no-cache-dir --target".split()
    rows = "xgb-100k large-10m xgb-1m predict-depth-8 shap large-7-classes large-wide"
    benchmark, kernels = (
        f"benchmarks {rows} --devices cuda --libraries gpuboost xgboost",
        out / "kernels.json",
    )
    steps = [
        Step("wheels", [*python, *install, str(site), *map(str, wheels)], 15),
        Step("self-check", [*python, "gpuboost"], 35),
        Step("kernel-times", [*python, "benchmarks.gpu_visit.kernel_times", str(kernels)], 40),
        Step("tests", [*python, "pytest", "-m", "gpu", "-v", "--tb=short"], 80),
        _sanitizer("memcheck", 50),
        Step("benchmark", [*python, *benchmark.split(), "--out", str(out)], 150),
        Step("sweep", [*python, "benchmarks.gpu_visit.sweep", str(kernels)], 70),
        _sanitizer("racecheck", 40),
        _sanitizer("synccheck", 20),
        _sanitizer("initcheck", 20),
    ]
    return steps if wheels else steps[1:]


def _sanitizer(tool: str, share: float) -> Step:
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))
    program = shutil.which("compute-sanitizer") or str(toolkit / "bin" / "compute-sanitizer")
    # CuPy raises on an API error that matters, and makes calls that may fail to see what the driver has.
    options = f"--tool {tool} --error-exitcode 1 --print-limit 20 --report-api-errors no".split()
    workload = [sys.executable, "-m", "benchmarks.gpu_visit.every_kernel"]
    return Step(tool, [program, *options, *workload], share, "sanitizer.log")


def main(argv: Sequence[str] | None = None) -> int:
    names = [step.name for step in plan(Path(), [], Path())]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_visit", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the folder for results")
    add("--wheels", type=Path, help="a folder of wheels, such as XGBoost's, to install for this run only")
    add("--steps", nargs="+", choices=names, default=names, help="default: all")
    add("--seconds", type=float, default=SECONDS, help=f"for all steps together (default: {SECONDS})")
    arguments = parser.parse_args(argv)
    wheels = sorted(arguments.wheels.resolve().glob("*.whl")) if arguments.wheels else []
    if arguments.wheels and not wheels:
        parser.error(f"--wheels: {arguments.wheels} holds no .whl file")
    if not arguments.seconds > 0:
        parser.error(f"--seconds must be above 0, got {arguments.seconds:g}")

    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    for name in FILES:  # an earlier visit's must not pass for this one's
        (out / name).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpu-visit-", ignore_cleanup_errors=True) as scratch:
        site = Path(scratch, "site")
        steps = [step for step in plan(out, wheels, site) if step.name in ("wheels", *arguments.steps)]
        path = filter(None, [str(ROOT), str(site), os.environ.get("PYTHONPATH")])
        # A killed step cannot remove its temporary files, so they go where they are removed for it.
        environment = {"PYTHONPATH": os.pathsep.join(path), "PYTHONUNBUFFERED": "1", "TMPDIR": scratch}
        outcomes = run_steps(steps, arguments.seconds, out, environment)
    return int(any(outcome.status != "passed" for outcome in outcomes))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running step is killed too
    sys.exit(main())
