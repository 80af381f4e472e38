import json
import re
import sys
import zipfile
from contextlib import suppress
from unittest import mock

import psutil
import pytest

from benchmarks.__main__ import _parse as parse_benchmark_arguments
from benchmarks.datasets import Generated
from benchmarks.gpu_visit import __main__ as visit
from benchmarks.gpu_visit import every_kernel, kernel_times
from benchmarks.gpu_visit.steps import Step, run_steps
from gpuboost.backends.cuda.launch import Gpu
from gpuboost.backends.cuda.source import KERNEL_FOLDER, Variant, kernel_parameters, kernel_source
from tests import nvrtc
from tests.emulator import Device, emulating


def python(code):
    return [sys.executable, "-c", code]


@pytest.fixture
def gpu():
    with emulating(device := Device(), block_threads=64, histogram_threads=128):
        yield device


def test_steps_carry_on_past_failures_and_are_saved_as_they_go(tmp_path):
    steps = [
        Step("fails", python("import sys; sys.exit('the reason')"), 1),
        Step("absent", [str(tmp_path / "no-such-program")], 1),
        Step("hangs", python("import time; time.sleep(600)"), 0.002),
        Step("reads", python("import os; print(open(os.environ['SUMMARY']).read())"), 1, "other.log"),
    ]
    outcomes = run_steps(steps, 100, tmp_path, {"SUMMARY": str(tmp_path / "visit.json")})

    statuses = ["failed (exit status 1)", "could not start (No such file or directory)", "out of time"]
    assert [outcome.status for outcome in outcomes] == [*statuses, "passed"]
    assert json.loads((tmp_path / "visit.json").read_text()) == [outcome._asdict() for outcome in outcomes]
    assert "\nthe reason\n" in (tmp_path / "visit.log").read_text()
    assert re.findall(r'"status": "(.*)"', (tmp_path / "other.log").read_text()) == [*statuses, "running"]


def test_time_that_a_step_leaves_goes_to_the_rest(tmp_path, monkeypatch):
    now, used = [0.0], iter([10, 45, 50])

    def run(*arguments):
        now[0] += next(used)
        return "passed"

    monkeypatch.setattr("benchmarks.gpu_visit.steps._run", run)
    monkeypatch.setattr("benchmarks.gpu_visit.steps.time", mock.Mock(monotonic=lambda: now[0]))
    outcomes = run_steps([Step(name, [], 1) for name in "abcd"], 100, tmp_path, {})
    assert [outcome.budget for outcome in outcomes] == [25, 30, 22.5, 0]
    assert outcomes[-1].status == "not run"


def test_what_a_step_started_is_killed_with_it(tmp_path):
    leaves_a_child = "import subprocess; print('child', subprocess.Popen(['sleep', '600']).pid)"
    run_steps([Step("parent", python(leaves_a_child), 1)], 100, tmp_path, {})
    (pid,) = re.findall(r"^child (\d+)", (tmp_path / "visit.log").read_text(), re.MULTILINE)
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(int(pid)).wait(3)
    assert not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE


def test_the_plan_fits_nine_minutes_and_eight_files(tmp_path, monkeypatch):
    steps = {step.name: step for step in visit.plan(tmp_path, [tmp_path / "a.whl"], tmp_path)}
    assert sum(step.share for step in steps.values()) == visit.SECONDS < 9 * 60
    assert {step.log for step in steps.values()} <= set(visit.FILES)
    assert len(visit.FILES) < 8  # a killed step may leave one that is half written
    assert {"memcheck", "racecheck", "synccheck", "initcheck"} < set(steps)
    monkeypatch.setattr("benchmarks.__main__.cuda_obstacle", lambda ordinal: None)
    assert parse_benchmark_arguments(steps["benchmark"].command[3:]).out == tmp_path


def test_wheels_serve_later_steps_and_are_then_removed(tmp_path, monkeypatch):
    pytest.importorskip("pip")
    with zipfile.ZipFile(tmp_path / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "print('found at', __file__)")
        wheel.writestr("carried-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1\n")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-1.dist-info/RECORD", "")
    plan = visit.plan
    fakes = [Step("imports", python("import carried"), 15), Step("not chosen", python("1 / 0"), 15)]
    monkeypatch.setattr(visit, "plan", lambda *arguments: [plan(*arguments)[0], *fakes])
    (out := tmp_path / "out").mkdir()
    (out / "kernels.json").write_text("from an earlier visit")

    assert visit.main(["--out", str(out), "--wheels", str(tmp_path), "--steps", "imports"]) == 0
    assert {path.name for path in out.iterdir()} == {"visit.json", "visit.log"}
    (place,) = re.findall("found at (.+)", (out / "visit.log").read_text())
    assert not (tmp_path / place).exists()


def test_the_sanitizer_workload_reaches_every_kernel_and_kind_of_variant(gpu):
    with mock.patch.object(Gpu, "launch", autospec=True, side_effect=Gpu.launch) as launch:
        every_kernel.run_cases()

    def calls(kernel):
        return [call.args[2:] for call in launch.call_args_list if call.args[1].endswith(f".{kernel}")]

    sources = [kernel_source(path.stem, Variant()) for path in KERNEL_FOLDER.glob("*.cu")]
    assert set(gpu.launches) == {name for source in sources for name in kernel_parameters(source)}
    assert gpu.counts["graph launches"] > 0

    binning = calls("bin_chunk")
    assert {(variant.bin_bytes, variant.key_bytes) for variant, *_ in binning} == {
        (1, 4),
        (1, 8),
        (2, 4),
        (2, 8),
    }
    assert any(chunk.first_row > 0 for _, _, chunk, *_ in binning)
    histograms = calls("build_histograms")
    assert {variant.tile_width for variant, *_ in histograms} == {4, 8, 16, 32}
    assert {variant.tile_width < variant.shared_columns for variant, *_ in histograms} == {False, True}
    assert any(variant.bin_bytes == 2 and limits.shared_bins <= 256 for variant, *_, limits in histograms)
    assert any(level.first_slot > 0 for *_, level, _, _ in histograms)
    predictions = {(variant.key_bytes, is_staged) for variant, *_, is_staged in calls("predict_chunk")}
    assert predictions == {(4, True), (8, True), (8, False)}


def test_the_kernel_timer_sees_each_launch_and_each_replay(gpu):
    def counting_clock(queue_work):
        """Every kernel takes one second."""
        before = gpu.launches.total()
        queue_work()
        seconds = gpu.launches.total() - before
        return lambda: seconds

    launch = Gpu.launch
    times = kernel_times.measure(Generated(200, 28)(1.0), {"n_estimators": 3, "max_depth": 2}, counting_clock)

    assert Gpu.launch is launch
    assert gpu.counts["graph launches"] == 2  # all in the fit that times replays
    launches = {kernel["kernel"]: kernel["launches"] for kernel in times["kernels"]}
    assert [kernel["seconds"] for kernel in times["kernels"]] == sorted(launches.values(), reverse=True)
    assert launches["histogram.build_histograms"] == 3 * 2
    assert launches["predict.predict_chunk"] == 1
    assert launches.pop("gradients.compute_gradients") == 3  # the objective's, so no part of the graph
    assert times["graph_round_seconds"] == sum(count // 3 for count in launches.values())
    assert "histogram.build_histograms" in kernel_times.describe(json.loads(json.dumps(times)))


def test_the_kernel_that_holds_the_stream_compiles():
    _, kernels = nvrtc.compile_cubin(kernel_times.HOLD_SOURCE.read_text(), 13, "sm_90")
    assert list(kernels) == ["hold"]
