import json
import re
import sys
import zipfile
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import psutil
import pytest

from benchmarks import gpu_counts
from benchmarks.__main__ import _parse as parse_benchmark_arguments
from benchmarks.datasets import Generated, Split
from benchmarks.gpu_visit import __main__ as visit
from benchmarks.gpu_visit import clock, every_kernel, floors, kernel_times, rates, sweep, targets
from benchmarks.gpu_visit.steps import Step, run_steps
from benchmarks.machine import describe_machine
from benchmarks.matrix import MATRIX
from benchmarks.results import Record, Result, Task, Timing
from gpuboost import XGBClassifier
from gpuboost.backends.cuda import launch, runtime
from gpuboost.backends.cuda.launch import Gpu, Tuning
from gpuboost.backends.cuda.source import KERNEL_FOLDER, Variant, kernel_parameters, kernel_source
from tests.emulator import Device, emulating
from tests.helpers import nvrtc


def python(code):
    return [sys.executable, "-c", code]


def cells_of(table):
    """By its first cell, the other cells of each line of a Markdown table."""
    lines = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()]
    return {name: cells for name, *cells in lines}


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
    timed = [
        parse_benchmark_arguments(steps[name].command[3:]) for name in ("benchmark", "families", "features")
    ]
    assert {arguments.out for arguments in timed} == {tmp_path}
    assert {row for arguments in timed for row in arguments.rows} > set(targets.TARGETS)


def test_a_target_is_met_only_by_a_measured_time_at_equal_quality(tmp_path, capsys):
    def result(seconds, quality, baseline=targets.XGBOOST, scale=1.0):
        ours = Timing("gpuboost", "cuda", seconds=[seconds], quality=quality)
        return Result(Task(9, 9, scale, "", "error", 2), [ours, Timing(*baseline, seconds=[30], quality=0.1)])

    results = {
        "xgb-100k": result(6, 0.1),
        "large-10m": result(11, 0.1, scale=0.5),
        "shap": result(1, 0.2),
        "gbdt": result(1, 0.1, targets.OUR_CPU),
        "forest": result(1, 0.1),
    }
    (path := tmp_path / "results.json").write_text(Record(describe_machine(False), [], results).as_json())
    targets.main([str(path)])
    outcomes = {name: cells[-2:] for name, cells in cells_of(capsys.readouterr().out).items()}
    assert outcomes["xgb-100k"] == ["5.0x", "met"]
    assert outcomes["large-10m"] == ["2.7x", "missed, on a smaller table"]
    assert outcomes["shap"] == ["30.0x", "worse quality"]
    assert outcomes["gbdt"] == ["30.0x", "met"]
    assert outcomes["forest"] == outcomes["adaboost"] == ["", "not measured"]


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
    with mock.patch.object(Gpu, "launch", autospec=True, side_effect=Gpu.launch) as spy:
        every_kernel.run_all()

    def calls(kernel):
        return [call.args[2:] for call in spy.call_args_list if call.args[1].endswith(f".{kernel}")]

    sources = {path.stem: kernel_source(path.stem, Variant()) for path in KERNEL_FOLDER.glob("*.cu")}
    kernels = {f"{stage}.{name}" for stage, source in sources.items() for name in kernel_parameters(source)}
    assert {call.args[1] for call in spy.call_args_list} == kernels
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


@pytest.fixture
def counting_clock(gpu):
    """Every kernel takes one second."""

    def time(queue_work):
        before = gpu.launches.total()
        queue_work()
        seconds = gpu.launches.total() - before
        return lambda: seconds

    return time


def test_the_kernel_timer_sees_each_launch_and_each_replay(gpu, counting_clock):
    untimed, settings = Gpu.launch, {"n_estimators": 3, "max_depth": 2, "max_bin": 256}
    times = kernel_times.measure(
        XGBClassifier, Generated(200, 28)(1.0), settings, counting_clock, rates.Rates(1e5, 1, 0.5)
    )

    assert Gpu.launch is untimed
    assert gpu.counts["graph launches"] == 2  # all in the fit that times replays
    launches = {kernel["kernel"]: kernel["launches"] for kernel in times["kernels"]}
    assert [kernel["seconds"] for kernel in times["kernels"]] == sorted(launches.values(), reverse=True)
    assert launches["histogram.build_histograms"] == 3 * 2
    assert launches["predict.predict_chunk"] == 1
    assert times["graph_round_seconds"] == 7  # the roots, two levels less a partition, and the scores
    causes = {kernel["kernel"]: kernel["floor_set_by"] for kernel in times["kernels"]}
    kernels = ["histogram.build_histograms", "split.find_splits", "cuts.cut_columns"]
    assert [causes[name] for name in kernels] == ["atomics", "bytes", "launches"]
    model = XGBClassifier(**settings).fit(*(split := Generated(200, 28)(1.0))[:2])
    assert floors.least_work(model, split).keys() <= launches.keys()
    assert "histogram.build_histograms" in kernel_times.describe(json.loads(json.dumps(times)))


def test_the_kernel_timer_saves_the_rates_and_a_table_for_each_fit(
    counting_clock, tmp_path, monkeypatch, capsys
):
    small = {name: MATRIX[name]._replace(load=Generated(200, 4)) for name in kernel_times.ESTIMATORS}
    monkeypatch.setattr(kernel_times, "MATRIX", small)
    monkeypatch.setattr(kernel_times, "_N_ROUNDS", 2)
    monkeypatch.setattr(kernel_times, "event_clock", lambda: counting_clock)
    monkeypatch.setattr(kernel_times, "measure_rates", partial(rates.measure_rates, n_bytes=64, n_adds=1))
    kernel_times.main([str(path := tmp_path / "kernels.json")])
    saved = json.loads(path.read_text())
    assert (saved["machine"]["gpu"], saved["rates"]["bytes_per_second"]) == ("Emulated GPU", 128)
    assert len(saved["tables"]) == capsys.readouterr().out.count("Over the floor") == len(small)


def test_floors_count_the_rows_of_roots_and_of_smaller_children():
    X = np.arange(100, dtype=np.float32)[:, None]
    y = (X[:, 0] >= 70).astype(np.int32)
    work = floors.least_work(
        XGBClassifier(n_estimators=2, max_depth=2, max_bin=256).fit(X, y), Split(X, y, X, y)
    )
    assert work["histogram.build_histograms"] == (2 * (130 * 9 + 30 * 4), 2 * 130 * 2)
    assert work["partition.partition"].n_bytes == 2 * 100 * 5


def test_rates_are_the_work_that_was_done_over_its_time(gpu, counting_clock):
    measured = rates.measure_rates(counting_clock, n_bytes=2**14, n_adds=3)
    n_atomics = 32 * gpu.counts["shared atomics"] / gpu.launches["add_to_shared"]
    assert measured == (2**15, n_atomics, 1)
    assert gpu.counts["bank passes"] == gpu.counts["shared atomics"]


@pytest.mark.parametrize("path", [clock.HOLD_SOURCE, rates.SOURCE])
def test_the_measuring_kernels_compile(path):
    cubin, kernels = nvrtc.compile_cubin(path.read_text(), 13, "sm_90")
    assert set(kernels) == set(re.findall(r"__global__ void (\w+)", path.read_text()))
    if path == rates.SOURCE:
        code = nvrtc.disassemble(cubin)
        assert any(opcode.startswith("LDG.E.128") for opcode in code["copy_quads"])
        assert code["add_to_shared"].count("ATOMS.ADD") >= 8


def test_the_sweep_keeps_what_is_faster_and_gives_the_same_result():
    def call():
        if launch.TUNING.block_threads == 32:
            raise RuntimeError("too few")
        return np.array(launch.TUNING.block_threads == 64)

    def seconds(_):
        by_threads = {64: 1, 128: 50, 256: 100, 512: 80}[launch.TUNING.block_threads]
        return by_threads + (launch.TUNING.grid_waves == 1) * 0.1

    knobs = {"block_threads": sweep.Knob((32, 64, 128, 256, 512), "a"), "grid_waves": sweep.Knob((1, 2), "a")}
    trials, bests = zip(*sweep.sweep(knobs, {"a": lambda: (call, np.asarray)}, seconds), strict=True)
    problems = ["RuntimeError: too few", "ArithmeticError: the result of a changed", None, None, None]
    assert [trial.get("problem") for trial in trials] == problems
    assert bests[-1] == Tuning(block_threads=128)
    assert Tuning() == launch.TUNING


@pytest.mark.slow
def test_every_value_of_the_sweep_runs_and_changes_no_result(tmp_path, monkeypatch):
    def shrunk(load):
        table = load.args[0]
        small = Generated(1100 if table.n_classes > 2 else 300, min(table.n_features, 40), table.n_classes)
        return lambda: load.func(small, *(min(size, 2) for size in load.args[1:]), **load.keywords)

    monkeypatch.setattr(sweep, "LOADS", {name: shrunk(load) for name, load in sweep.LOADS.items()})
    monkeypatch.setattr(sweep, "least_seconds", lambda call: 1.0)
    (path := tmp_path / "kernels.json").write_text('{"rates": 1}')
    block_sizes, launch_kernel = set(), Gpu.launch

    def noting(gpu, kernel, variant, shape, *arguments):
        block_sizes.add((kernel, shape.threads))
        launch_kernel(gpu, kernel, variant, shape, *arguments)

    with emulating(Device()), mock.patch.object(Gpu, "launch", noting):
        assert sweep.main([str(path)]) == 0
    assert {("histogram.build_histograms", 768), ("predict.predict_chunk", 64)} < block_sizes
    saved = json.loads(path.read_text())
    assert (saved["rates"], saved["best_tuning"]) == (1, Tuning()._asdict())
    assert len(saved["sweep"]) == sum(len(knob.values) - 1 for knob in sweep.KNOBS.values())


def test_occupancy_follows_the_scarcest_resource():
    occupancy = gpu_counts.TARGETS["sm_90"].occupancy
    assert occupancy(256, 32, 0) == 1
    assert occupancy(256, 33, 0) == 0.75
    assert occupancy(256, 32, 2**16) == 0.375
    assert occupancy(32, 32, 0) == 0.5


def test_waits_are_counted_in_the_median_round_and_over_all(gpu):
    def fit(n_rounds):
        values = runtime.cupy.ones(8)
        values.get()
        for index in range(n_rounds):
            Gpu(0).launch("gradients.compute_logs", Variant(), launch.Shape((1,), 32), values, values, 8)
            if index % 4 == 0:
                (values + 1).get()

    header, _, counts = cells_of(gpu_counts.describe_fits(gpu, {"fit": fit}, 8)).values()
    assert {name: int(count) for name, count in zip(header, counts, strict=True) if count != "0"} == {
        "Kernels": 1,
        "Direct launches": 1,
        "Waits in 8 rounds": 2,
        "CuPy operations in 8": 2,
        "Expressions before": 1,
        "Waits before": 1,
    }
    with pytest.raises(RuntimeError, match="stopped early"):
        gpu_counts.count_rounds(gpu, lambda _: fit(3), 8)


def test_the_tables_of_counts_are_printed(monkeypatch, capsys):
    monkeypatch.setattr(gpu_counts, "FITS", {"fit": partial(gpu_counts._boost, 2, max_depth=2)})
    monkeypatch.setattr(gpu_counts, "CALLS", {"call": gpu_counts.CALLS["Prediction of 100 host rows"]})
    describe = gpu_counts.describe_kernels
    kernel = "histogram.build_histograms"  # compiling the others would take long
    monkeypatch.setattr(
        gpu_counts, "describe_kernels", lambda made, target: describe({kernel: made[kernel]}, target)
    )
    gpu_counts.main("--shape 4000 28 --depth 2 --rounds 2".split())

    tables = [cells_of(part) for part in capsys.readouterr().out.split("\n\n") if part.startswith("|")]
    tree, fit, call, histograms = (
        dict(zip(next(iter(table.values())), list(table.values())[-1], strict=True)) for table in tables
    )
    tree = {name: int(count.replace(",", "")) for name, count in tree.items()}
    assert tree["Launches"] == int(fit["Kernels"]) > 0
    assert tree["Floor"] < tree["Sectors loaded"] + tree["Sectors stored"] > tree["Distinct"]
    assert tree["Their floor"] <= tree["Shared atomics"] < 1.25 * tree["Their floor"]
    assert (fit["Graph launches"], fit["Waits"], call["Waits"]) == ("1", "0", "1")
    assert (histograms["Threads"], histograms["Spilled bytes"], histograms["Occupancy"]) == (
        "512",
        "0",
        "50%",
    )
