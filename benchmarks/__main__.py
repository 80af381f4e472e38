"""Time gpuboost beside the fastest installed peer, on each row of benchmarks/matrix.py."""

import argparse
import cProfile
import pstats
import shlex
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report
from benchmarks.machine import Machine, describe_machine
from benchmarks.matrix import LARGE, MATRIX, select
from benchmarks.results import Record, write_whole
from benchmarks.rows import OURS
from benchmarks.runner import Options, Runner
from benchmarks.trials import Bench, Entry, mean_seconds
from gpuboost.backends.devices import cuda_obstacle

_COMMAND = "python -m benchmarks"


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    libraries = list(dict.fromkeys(name for row in MATRIX.values() for name in row.adapters))
    parser = argparse.ArgumentParser(_COMMAND, description=__doc__, epilog=f"Rows: {', '.join(MATRIX)}")
    add = parser.add_argument
    add("rows", nargs="*", help=f"names, or patterns such as 'predict-*' (default: all but {LARGE}*)")
    add("--libraries", nargs="+", choices=libraries, help="default: all that are installed")
    add("--devices", nargs="+", choices=["cpu", "cuda"], help="default: all that work")
    add("--repeats", type=int, default=3, help="timed runs per library (default: 3)")
    add("--patience", type=float, default=15, help="seconds after which a peer is not rerun (default: 15)")
    add("--threads", type=int, help="CPU threads (default: all cores)")
    add("--scale", type=float, help="share of each table's full size, up to 1 (default: what fits memory)")
    add("--timeout", type=float, default=900, help="seconds after which a call is stopped (default: 900)")
    add("--compile", action="store_true", help="also time each row's first call with empty caches")
    add("--profile", metavar="ROW", choices=MATRIX, help="only run gpuboost on this row, under cProfile")
    add("--out", type=Path, default=Path("benchmark-results"), help="default: benchmark-results")
    arguments = parser.parse_args(argv)

    for name in ("repeats", "patience", "threads", "timeout"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above 0, got {value:g}")
    if arguments.scale is not None and not 0 < arguments.scale <= 1:
        parser.error(f"--scale must be above 0 and at most 1, got {arguments.scale:g}")
    if arguments.profile and arguments.rows:
        parser.error("--profile takes one row, and no others can be run with it")
    try:
        arguments.rows = select(arguments.rows)
    except ValueError as error:
        parser.error(str(error))
    if arguments.devices is None:
        arguments.devices = ["cpu"] if cuda_obstacle(None) else ["cuda", "cpu"]
    elif "cuda" in arguments.devices and (obstacle := cuda_obstacle(None)):
        parser.error(f"cuda cannot be used because {obstacle}")
    return arguments


def _profile(entry: Entry) -> None:
    with closing(Bench(entry)) as bench:
        bench.warm_up()
        call, _ = bench.timed_call()
        with cProfile.Profile() as profile:
            seconds = mean_seconds(call, min_seconds=1)
    stats = pstats.Stats(profile).strip_dirs()
    stats.sort_stats("cumulative").print_stats(45).sort_stats("tottime").print_stats(20)
    print(f"One call took {report.rounded(seconds)} s under the profiler.")


def _earlier_record(path: Path, machine: Machine) -> Record:
    """A run adds to what its folder holds."""
    if not path.exists():
        return Record(machine)
    record = Record.from_json(path.read_text())
    if (earlier := report.hardware(record.machine)) != report.hardware(machine):
        sys.exit(f"{path} was measured on other hardware ({earlier}). Pass another --out.")
    return Record(
        machine, record.commands, {name: record.results[name] for name in MATRIX if name in record.results}
    )


def _measure(runner: Runner, record: Record, arguments: argparse.Namespace) -> None:
    for name in arguments.rows:
        try:
            result = runner.run(MATRIX[name], arguments.scale or MATRIX[name].scale_for(record.machine))
        except ModuleNotFoundError as error:
            print(f"{name}: skipped, as {error.name} is not installed", file=sys.stderr)
            continue
        record.merge(name, result)
        write_whole(arguments.out / "results.json", record.as_json())
        write_whole(arguments.out / "results.md", report.as_markdown(record))
        news = "; ".join(f"{each.library} {each.problem or report.duration(each)}" for each in result.timings)
        print(f"{name}, in {result.wall_seconds:.0f} s: {news}", file=sys.stderr, flush=True)


def main(argv: Sequence[str]) -> int:
    """Returns 1 if gpuboost itself failed. A peer's failure is a result like any other."""
    arguments = _parse(argv)
    machine, out = describe_machine(uses_gpu="cuda" in arguments.devices), arguments.out
    options = Options(
        arguments.libraries,
        arguments.devices,
        arguments.repeats,
        arguments.patience,
        arguments.threads or machine.n_cores,
        arguments.timeout,
        arguments.compile,
    )
    with (
        tempfile.TemporaryDirectory(prefix="gpuboost-benchmark-") as scratch,
        closing(Runner(options, Path(scratch))) as runner,
    ):
        if row := MATRIX.get(arguments.profile):
            _profile(runner.entry(row, arguments.scale or row.scale_for(machine), OURS, options.devices[0]))
            return 0
        record = _earlier_record(out / "results.json", machine)
        record.commands = list(dict.fromkeys([*record.commands, f"{_COMMAND} {shlex.join(argv)}".strip()]))
        out.mkdir(parents=True, exist_ok=True)
        (out / "results.png").unlink(missing_ok=True)  # an earlier run's must not pass for this one's
        _measure(runner, record, arguments)

    if find_spec("matplotlib"):
        from benchmarks.chart import draw

        draw(record, out / "results.png")
    comparisons = [each for each in record.comparisons() if each.name in arguments.rows]
    print(report.summary(comparisons))
    if len(comparisons) < len(record.comparisons()):
        print(f"With the earlier rows: {report.means(record.comparisons())}")
    print(f"Saved in {out}" + ("" if find_spec("matplotlib") else ". A chart needs matplotlib."))
    return int(any(each.ours.problem for each in comparisons))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and tables go too
    sys.exit(main(sys.argv[1:]))
