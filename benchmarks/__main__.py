"""Time gpuboost on each device beside each installed peer."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report
from benchmarks.machine import describe_machine
from benchmarks.results import OURS, Result, write_whole
from benchmarks.runner import Options, Runner
from benchmarks.workloads import WORKLOADS
from gpuboost.backends.devices import cuda_obstacle


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    libraries = list(dict.fromkeys(name for workload in WORKLOADS.values() for name in workload.family))
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="default: all")
    add("--libraries", nargs="+", choices=libraries, help="default: all that are installed")
    add("--devices", nargs="+", choices=["cpu", "cuda"], help="default: all that work")
    add("--repeats", type=int, default=3, help="timed fits per library (default: 3)")
    add("--threads", type=int, help="CPU threads (default: all cores)")
    add("--scale", type=float, help="share of each table's full size, up to 1 (default: to suit the machine)")
    add("--timeout", type=float, default=900, help="seconds after which a fit is stopped (default: 900)")
    add("--keep-caches", action="store_true", help="use the usual caches, and leave compile time out")
    add("--out", type=Path, default=Path("benchmark-results"), help="default: benchmark-results")
    arguments = parser.parse_args(argv)

    for name in ("repeats", "threads", "timeout"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name} must be above 0, got {value:g}")
    if arguments.scale is not None and not 0 < arguments.scale <= 1:
        parser.error(f"--scale must be above 0 and at most 1, got {arguments.scale:g}")
    if arguments.devices is None:
        arguments.devices = ["cpu"] if cuda_obstacle(None) else ["cuda", "cpu"]
    elif "cuda" in arguments.devices and (obstacle := cuda_obstacle(None)):
        parser.error(f"cuda cannot be used because {obstacle}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if gpuboost itself failed. A peer's failure is a result like any other."""
    arguments = _parse(argv)
    machine = describe_machine(uses_gpu="cuda" in arguments.devices)
    options = Options(
        arguments.libraries,
        arguments.devices,
        arguments.repeats,
        arguments.threads or machine.n_cores,
        arguments.timeout,
        measures_compiling=not arguments.keep_caches,
    )
    out, results = arguments.out, []
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.png").unlink(missing_ok=True)  # an earlier run's must not pass for this one's

    def save() -> None:
        write_whole(out / "results.json", report.as_json(machine, options, results))
        write_whole(out / "results.md", report.as_markdown(machine, options, results))

    with tempfile.TemporaryDirectory(prefix="gpuboost-benchmark-") as scratch:
        runner = Runner(options, Path(scratch), on_progress=save)
        for name in arguments.workloads:
            workload = WORKLOADS[name]
            results.append(Result(name, workload.settings, arguments.scale or workload.scale_for(machine)))
            runner.run(workload, results[-1])
            save()
            if find_spec("matplotlib"):
                from benchmarks.chart import draw

                draw(results, report.hardware(machine, options.n_threads), out / "results.png")

    print(report.as_markdown(machine, options, results))
    print(f"Saved in {out}" + ("" if find_spec("matplotlib") else ". A chart needs matplotlib."))
    return int(any(row.problem for result in results for row in result.rows if row.library == OURS))


if __name__ == "__main__":
    sys.exit(main())
