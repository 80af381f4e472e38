"""What a user installs works outside the checkout, and the examples run."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from gpuboost.backends.cuda.source import KERNEL_FOLDER
from tests.support import REPOSITORY, run_python

pytestmark = pytest.mark.slow

TRAIN_ON_BOTH_BACKENDS = """
import sys, gpuboost
from gpuboost.__main__ import backends_agree
from gpuboost.backends.cuda.source import KERNEL_FOLDER
sys.path.insert(0, sys.argv[1])
from tests.emulator import Device, emulating
with emulating(Device()):
    print(backends_agree(), KERNEL_FOLDER, *sorted(path.name for path in KERNEL_FOLDER.iterdir()))
"""


def check_call(*command, cwd=None):
    subprocess.run(list(map(str, command)), check=True, cwd=cwd)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_and_finds_its_kernels(tmp_path, origin):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(
        REPOSITORY, project, ignore=shutil.ignore_patterns(".*", "__pycache__", "benchmark-results")
    )
    if origin == "wheel":
        check_call(sys.executable, "-m", "build", project)
        (requirement,) = project.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            check_call(*git, *command, cwd=project)
        requirement = f"git+{project.as_uri()}"
    check_call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, requirement)
    shutil.rmtree(project)

    printed = run_python(
        TRAIN_ON_BOTH_BACKENDS, REPOSITORY, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    )
    kernels = sorted(path.name for path in KERNEL_FOLDER.iterdir())
    assert printed.split() == ["True", str(site / "gpuboost" / "kernels"), *kernels]


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    """Permissions do not stop root, so a file stands where each cache folder would go."""
    shutil.copytree(
        REPOSITORY / "gpuboost", tmp_path / "gpuboost", ignore=shutil.ignore_patterns("__pycache__")
    )
    (blocked := tmp_path / "gpuboost/backends/cpu/__pycache__").touch()
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = "import gpuboost; print(gpuboost.XGBRegressor().fit([[0], [1]], [0, 1]).predict([[1]]).round(2))"
    assert run_python(code, cwd=tmp_path, env=env) == "[1.]\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_flights_example():
    printed = run_python((REPOSITORY / "examples/flights.py").read_text())
    assert float(re.search(r"AUC (\S+)", printed)[1]) > 0.78
