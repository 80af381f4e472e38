"""What a user installs works outside the checkout, and the examples run."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpuboost.backends.cuda.source import KERNEL_FOLDER
from tests.helpers.support import REPOSITORY, run_python

pytestmark = pytest.mark.slow

FIT_ON_THE_EMULATOR = """
import sys, gpuboost
from gpuboost.backends.cuda.source import KERNEL_FOLDER
sys.path.insert(0, sys.argv[1])
from tests.emulator import Device, emulating
with emulating(Device()):
    model = gpuboost.XGBRegressor(n_estimators=1, device="cuda").fit([[0], [1]], [0, 1])
print(model.device_, KERNEL_FOLDER, *sorted(path.name for path in KERNEL_FOLDER.iterdir()))
"""

# What GPU hosts have of the libraries that matter here, and the two that stand in for their CUDA toolkit.
GPU_HOST = """numpy==2.5.2 cupy-cuda13x==14.2.0 scikit-learn==1.9.1 numba matplotlib pandas pip psutil
pytest pytest-xdist tqdm nvidia-cuda-nvrtc nvidia-cuda-nvdisasm""".split()


def run(*command, **options):
    """What the command prints."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_environment(folder, version, *requirements):
    """The interpreter of a virtual environment with that version of Python."""
    # pyenv reads the variable, and others ignore it.
    run(
        f"python{version}", "-m", "venv", "--without-pip", folder, env=os.environ | {"PYENV_VERSION": version}
    )
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirements)
    return python


@pytest.fixture
def project(tmp_path):
    """A copy of the checkout."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "benchmark-results", "dist")
    return shutil.copytree(REPOSITORY, tmp_path / "project", ignore=ignored)


def assert_predicts_delays(printed):
    assert float(re.search(r"AUC (\S+)", printed)[1]) > 0.78


def test_the_flights_example():
    assert_predicts_delays(run(sys.executable, "-m", "examples.flights", cwd=REPOSITORY))


def test_the_wheel_trains_on_the_flights_under_python_3_15(tmp_path, project):
    run(sys.executable, "-m", "build", project)
    (wheel,) = project.glob("dist/*.whl")
    python = new_environment(tmp_path / "env", "3.15", wheel, "--group", f"{project}/pyproject.toml:demo")
    shutil.rmtree(project)

    assert "Python        3.15" in run(python, "-I", "-m", "gpuboost")
    code = "import importlib.metadata as m; print(*m.packages_distributions()['gpuboost'])"
    assert run(python, "-I", "-c", code).split() == ["gpuboost-trees"]  # what MLflow and `pip freeze` record
    assert_predicts_delays(run(python, "-I", REPOSITORY / "examples/flights.py"))
    (kernels,) = tmp_path.glob("env/lib/*/site-packages/gpuboost/kernels")
    assert sorted(os.listdir(kernels)) == sorted(os.listdir(KERNEL_FOLDER))


def test_a_copy_installed_from_git_finds_its_kernels(tmp_path, project):
    git, site = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"], tmp_path / "site"
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *command, cwd=project)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, f"git+{project.as_uri()}")
    shutil.rmtree(project)

    printed = run_python(
        FIT_ON_THE_EMULATOR, REPOSITORY, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert printed.split() == [
        "cuda:0",
        str(site / "gpuboost" / "kernels"),
        *sorted(os.listdir(KERNEL_FOLDER)),
    ]


def test_the_source_tree_runs_with_the_versions_of_a_gpu_host(tmp_path):
    python = new_environment(tmp_path / "env", "3.12", *GPU_HOST)
    pytest_there = [
        python,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'tests'}",
    ]
    listed = run(*pytest_there, "-m", "gpu", "--collect-only", cwd=REPOSITORY)
    assert all(f"/test_{name}.py::" in listed for name in ("parity", "predict", "shap", "forest"))
    # The script's workload reaches every kernel, and the self-check runs the CPU's loops.
    self_check = "tests/backends/test_devices.py::test_the_report_compares_the_backends"
    run(*pytest_there, "tests/benchmarks/test_gpu_visit.py", self_check, cwd=REPOSITORY)


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    """Permissions do not stop root, so a file stands where each cache folder would go."""
    shutil.copytree(
        REPOSITORY / "gpuboost", tmp_path / "gpuboost", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in list(tmp_path.glob("gpuboost/backends/cpu/**/__init__.py")):
        (blocked := package.with_name("__pycache__")).touch()
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = "import gpuboost; print(gpuboost.XGBRegressor().fit([[0], [1]], [0, 1]).predict([[1]]).round(2))"
    assert run_python(code, cwd=tmp_path, env=env) == "[1.]\n"
    assert not list(tmp_path.rglob("*.nbi"))
