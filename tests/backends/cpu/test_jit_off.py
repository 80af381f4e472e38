"""Coverage runs often set NUMBA_DISABLE_JIT."""

import os

from tests.helpers.support import run_python

CALLS = """
import gpuboost, gpuboost.__main__
for model in (gpuboost.XGBRegressor(device="cpu"), gpuboost.RandomForestRegressor(device="cpu")):
    try:
        model.fit([[0], [1]], [0, 1])
    except gpuboost.DeviceUnavailableError as error:
        print(error)
assert gpuboost.__main__.main() == 0
"""


def test_cpu_fits_and_the_report_name_the_variable():
    printed = run_python(CALLS, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert printed.count("NUMBA_DISABLE_JIT is set") == 3
