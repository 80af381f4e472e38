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
from benchmarks.gpu_visit import targets
from benchmarks.gpu_visit.steps import Step, run_steps

SECONDS = 520  # leaves 20 of the nine minutes for starting and cleaning up
FILES = "visit.json visit.log sanitizer.log kernels.json results.json results.md results.png".split()
_FEATURES = "xgb-leaf-wise xgb-eval-set xgb-ranking xgb-1m large-7-classes"


def plan(out: Path, wheels: Sequence[Path], site: Path) -> list[Step]:
    """The steps, most valuable first. Their shares add up to SECONDS."""
    python = [sys.executable, "-m"]
    install = "pip install --no-index --no-deps --no-compile --no-cache-dir --target".split()
    kernels = out / "kernels.json"

    def benchmark(rows: Sequence[str], options: str) -> list[str]:
        return [*python, "benchmarks", *rows, *options.split(), "--out", str(out)]

    beside_xgboost = "--devices cuda --libraries gpuboost xgboost"
    beside_our_cpu = f"--devices cuda cpu --libraries gpuboost --threads {targets.N_CPU_THREADS} --repeats 1"
    steps = [
        Step("wheels", [*python, *install, str(site), *map(str, wheels)], 15),
        Step("self-check", [*python, "gpuboost"], 30),
        Step("kernel-times", [*python, "benchmarks.gpu_visit.kernel_times", str(kernels)], 45),
        Step("tests", [*python, "pytest", "-m", "gpu", "-v", "--tb=short"], 60),
        _sanitizer("memcheck", 40),
        Step("benchmark", benchmark(targets.rows_against(targets.XGBOOST), beside_xgboost), 110),
        Step("families", benchmark(targets.rows_against(targets.OUR_CPU), beside_our_cpu), 80),
        Step("targets", [*python, "benchmarks.gpu_visit.targets", str(out / "results.json")], 5),
        Step("sweep", [*python, "benchmarks.gpu_visit.sweep", str(kernels)], 50),
        Step("features", benchmark(_FEATURES.split(), beside_xgboost), 30),
        _sanitizer("racecheck", 25),
        _sanitizer("synccheck", 15),
        _sanitizer("initcheck", 15),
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
