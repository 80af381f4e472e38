"""What can be counted without a GPU, as Markdown. It needs the tests' emulator and NVRTC."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from statistics import median_high
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuboost
from benchmarks.datasets import Generated, GeneratedQueries
from benchmarks.gpu_visit.floors import Work, least_work
from benchmarks.report import table
from gpuboost.backends.cuda import runtime
from gpuboost.backends.cuda.launch import WARP, Gpu, Shape
from gpuboost.backends.cuda.source import Variant, kernel_source
from tests.emulator import Device, emulating
from tests.emulator.compiler import Library
from tests.emulator.kernels import counting_traffic
from tests.helpers import nvrtc

_SHAPE = 1100, 28  # enough rows for CART trees to be binned
_N_WARM_UP_ROUNDS = 2  # which load kernels and capture graphs
_COUNTS = {
    "Kernels": "kernels",
    "Graph launches": "graph launches",
    "Direct launches": "direct launches",
    "CuPy operations": "array operations",
    "Uploads": "uploads",
    "Waits": "syncs",
}
_TRAFFIC = {
    "Launches": ["launches"],
    "Sectors loaded": ["sectors loaded"],
    "Sectors stored": ["sectors stored"],
    "Distinct": ["distinct sectors loaded", "distinct sectors stored"],
    "Floor": ["least sectors"],
    "Shared atomics": ["shared atomics"],
    "Their floor": ["least shared atomics"],
    "Global atomics": ["global atomics"],
    "Float64": ["float64 operations"],
    "Divisions": ["float64 divisions"],
}

Launches = dict[str, set[tuple[Variant, int, int]]]  # by kernel: its variants, threads and shared bytes


class Multiprocessor(NamedTuple):
    n_threads: int
    n_blocks: int
    shared_bytes: int
    reserved_bytes: int  # of shared memory, for each block

    def occupancy(self, n_threads: int, n_registers: int, shared_bytes: int) -> float:
        """Registers come in eights, from four files of 16,384 that each serve their own warps."""
        n_warps = 4 * (2**14 // (WARP * 8 * -(-n_registers // 8)))
        by_memory = self.shared_bytes // max(1, shared_bytes + self.reserved_bytes)
        n_blocks = min(min(n_warps * WARP, self.n_threads) // n_threads, by_memory, self.n_blocks)
        return n_blocks * n_threads / self.n_threads


TARGETS = {
    "sm_75": Multiprocessor(1024, 16, 64 * 1024, 0),
    "sm_80": Multiprocessor(2048, 32, 164 * 1024, 1024),
    "sm_90": Multiprocessor(2048, 32, 228 * 1024, 1024),
}


def _boost(n_classes: int, n_rounds: int, watches: bool = False, **settings: Any) -> Any:
    X, y, X_test, y_test = Generated(*_SHAPE, n_classes)(1.0)
    model = gpuboost.XGBClassifier(n_estimators=n_rounds, **{"max_depth": 8, "device": "cuda", **settings})
    return model.fit(X, y, eval_set=[(X_test, y_test)] if watches else None, verbose=False)


def _rank(objective: str, n_rounds: int, watches: bool = False) -> None:
    X, y, X_test, y_test = GeneratedQueries(*_SHAPE)(1.0)
    watching = {"eval_set": [(X_test, y_test[:, 0])], "eval_qid": [y_test[:, 1]]} if watches else {}
    model = gpuboost.XGBRanker(n_estimators=n_rounds, objective=objective, max_depth=6, device="cuda")
    model.fit(X, y[:, 0], qid=y[:, 1], verbose=False, **watching)


def _cart(estimator: type, n_classes: int, n_trees: int, **settings: Any) -> None:
    model = estimator(n_estimators=n_trees, random_state=0, device="cuda", **settings)
    model.fit(*Generated(*_SHAPE, n_classes)(1.0)[:2])


@cache
def _fitted() -> Any:
    return _boost(2, 4, max_depth=6, device="cpu").set_params(device="cuda")


def _apply(method: str) -> None:
    getattr(_fitted(), method)(np.zeros((100, _SHAPE[1]), np.float32))


_NEVER_STOPS = {"watches": True, "early_stopping_rounds": 1000}
_LEAF_WISE = {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 63}

FITS: Mapping[str, Callable[[int], object]] = {  # each makes so many rounds
    "XGB, depth 8": partial(_boost, 2),
    "XGB, depth 8, early stopping": partial(_boost, 2, **_NEVER_STOPS),
    "XGB, depth 8, early stopping on AUC": partial(_boost, 2, **_NEVER_STOPS, eval_metric="auc"),
    "XGB, depth 6, 7 classes": partial(_boost, 7, max_depth=6),
    "XGB, leaf-wise, 63 leaves": partial(_boost, 2, **_LEAF_WISE),
    "XGB, `rank:ndcg`, depth 6": partial(_rank, "rank:ndcg"),
    "XGB, `rank:ndcg`, eval set": partial(_rank, "rank:ndcg", watches=True),
    "XGB, `rank:map`, eval set": partial(_rank, "rank:map", watches=True),
    "XGB, `exact`, depth 6": partial(_boost, 2, max_depth=6, tree_method="exact"),
    "GBDT, log loss": partial(_cart, gpuboost.GradientBoostingClassifier, 2),
    "GBDT, 5 classes": partial(_cart, gpuboost.GradientBoostingClassifier, 5),
    "GBDT, Huber, subsample": partial(
        _cart, gpuboost.GradientBoostingRegressor, 0, loss="huber", subsample=0.5
    ),
    "AdaBoost, 2 classes": partial(_cart, gpuboost.AdaBoostClassifier, 2),
    "AdaBoost, 5 classes": partial(_cart, gpuboost.AdaBoostClassifier, 5),
    "AdaBoost, regression": partial(_cart, gpuboost.AdaBoostRegressor, 0),
}
CALLS: Mapping[str, Callable[[], object]] = {
    **{
        f"Forest, {n_classes} classes, {n_trees} trees": partial(
            _cart, gpuboost.RandomForestClassifier, n_classes, n_trees
        )
        for n_classes in (2, 7)
        for n_trees in (4, 16)
    },
    "Prediction of 100 host rows": partial(_apply, "predict_proba"),
    "SHAP values of 100 host rows": partial(_apply, "shap_values"),
}


@contextmanager
def _emulating(target: Multiprocessor, launches: Launches, **limits: int) -> Iterator[Device]:
    """Block sizes follow a multiprocessor's shared memory, so the emulator reports the target's."""
    device, launch, properties = (
        Device(shared_bytes=min(target.shared_bytes, 96 * 1024), **limits),
        Gpu.launch,
        runtime.properties,
    )

    def noting(gpu: Gpu, kernel: str, variant: Variant, shape: Shape, *arguments: Any) -> None:
        launches[kernel].add((variant, shape.threads, shape.shared_bytes))
        launch(gpu, kernel, variant, shape, *arguments)

    def as_target(ordinal: int) -> runtime.Properties:
        return properties(ordinal)._replace(shared_bytes_per_multiprocessor=target.shared_bytes)

    with (
        emulating(device),
        mock.patch.object(Gpu, "launch", noting),
        mock.patch.object(runtime, "properties", as_target),
    ):
        _boost(2, 1, max_depth=1)  # the first use of a device also checks it
        yield device


def _timeline(device: Device, call: Callable[[], object]) -> list[tuple[str, Counter]]:
    """Each kernel that `call` runs, with all that was counted before it, and last the counts at the end."""
    timeline, run = [], Library.run

    def note(kernel: str) -> None:
        timeline.append(
            (kernel, device.counts + Counter(kernels=len(timeline), expressions=len(device.expressions)))
        )

    def noting(library: Library, kernel: str, *arguments: Any) -> Any:
        note(kernel)
        return run(library, kernel, *arguments)

    device.counts.clear()
    device.expressions.clear()
    with mock.patch.object(Library, "run", noting):
        call()
    note("")
    return timeline


def count_rounds(
    device: Device, fit: Callable[[int], object], n_rounds: int
) -> tuple[Counter, list[Counter]]:
    """What comes before the first round, and each of `n_rounds` after those that warm up.

    A round is the time from one launch to the next of a kernel that runs once in each.
    """
    n_fitted = _N_WARM_UP_ROUNDS + n_rounds + 1
    timeline = _timeline(device, partial(fit, n_fitted))
    launches = Counter(kernel for kernel, _ in timeline)
    in_every_round = [kernel for kernel, n_launches in launches.items() if n_launches >= n_fitted]
    marker = min(in_every_round, key=launches.__getitem__, default=None)
    if marker is None or launches[marker] > n_fitted + 1:
        raise RuntimeError("The fit stopped early, or has no kernel that runs once a round.")
    starts = [counts for kernel, counts in timeline if kernel == marker]
    return starts[0], [later - earlier for earlier, later in pairwise(starts[_N_WARM_UP_ROUNDS:n_fitted])]


def describe_fits(device: Device, fits: Mapping[str, Callable[[int], object]], n_rounds: int) -> str:
    """The median round, the sums over all rounds, which show what is read in batches, and the set-up."""
    rows = []
    for name, fit in fits.items():
        before, rounds = count_rounds(device, fit, n_rounds)
        figures = [median_high(counts[count] for counts in rounds) for count in _COUNTS.values()]
        figures += [sum(counts[count] for counts in rounds) for count in ("syncs", "array operations")]
        rows.append([name, *(f"{each:,}" for each in (*figures, before["expressions"], before["syncs"]))])
    in_all = [f"Waits in {n_rounds} rounds", f"CuPy operations in {n_rounds}"]
    return table(["A round of", *_COUNTS, *in_all, "Expressions before", "Waits before"], rows)


def describe_calls(device: Device, calls: Mapping[str, Callable[[], object]]) -> str:
    """Each is counted when it is made again, since a model stays on the device."""
    rows, columns = [], _COUNTS | {"Bytes up": "bytes to device", "Bytes down": "bytes to host"}
    for name, call in calls.items():
        call()
        _, counts = _timeline(device, call)[-1]
        rows.append([name, *(f"{counts[count]:,}" for count in columns.values())])
    return table(["A whole call", *columns], rows)


def count_tree(generated: Generated, depth: int, target: str, n_multiprocessors: int) -> dict[str, Counter]:
    """By kernel, what a second round adds to the first, and the least that it could."""
    split, multiprocessor, fits = generated(1.0), TARGETS[target], []
    limits = {"n_multiprocessors": n_multiprocessors, "threads_per_multiprocessor": multiprocessor.n_threads}
    with counting_traffic() as traffic, _emulating(multiprocessor, defaultdict(set), **limits):
        for n_rounds in (1, 2):
            traffic.clear()
            model = gpuboost.XGBClassifier(n_estimators=n_rounds, max_depth=depth, max_bin=256, device="cuda")
            model.fit(split.X, split.y)
            for kernel, work in least_work(model.set_params(device="cpu"), split).items():
                traffic[kernel.split(".")[1]].update(_floor_counts(work))
            fits.append(traffic.copy())
    added = {kernel: counts - fits[0][kernel] for kernel, counts in fits[1].items()}
    return {kernel: counts for kernel, counts in added.items() if counts["launches"]}


def _floor_counts(work: Work) -> dict[str, int]:
    return {"least sectors": round(work.n_bytes / 32), "least shared atomics": round(work.n_shared_atomics)}


def describe_tree(counts: Mapping[str, Counter]) -> str:
    rows = {f"`{kernel}`": own for kernel, own in counts.items()} | {"All": sum(counts.values(), Counter())}
    cells = [
        [name, *(f"{sum(own[part] for part in parts):,}" for parts in _TRAFFIC.values())]
        for name, own in rows.items()
    ]
    return table(["Kernel", *_TRAFFIC], cells)


def describe_kernels(launches: Launches, target: str) -> str:
    """Each kernel that was launched, with its most demanding variant for each size of block."""

    @cache
    def compiled(stage: str, variant: Variant) -> tuple[dict[str, nvrtc.Usage], dict[str, list[str]]]:
        cubin, usages = nvrtc.compile_cubin(kernel_source(stage, variant), 13, target)
        return usages, nvrtc.disassemble(cubin)

    rows = {}
    for kernel, shapes in sorted(launches.items()):
        stage, name = kernel.split(".")
        for variant, n_threads, dynamic_bytes in sorted(shapes, key=lambda shape: shape[1:]):
            usage, code = (by_name[name] for by_name in compiled(stage, variant))
            shared_bytes = usage.shared_bytes + dynamic_bytes
            occupancy = TARGETS[target].occupancy(n_threads, usage.registers, shared_bytes)
            widest = max((_load_bytes(opcode) for opcode in code if opcode.startswith("LDG")), default=0)
            figures = (n_threads, usage.registers, usage.spilled_bytes, shared_bytes, widest)
            rows[kernel, n_threads] = [f"`{kernel}`", *(f"{each:,}" for each in figures), f"{occupancy:.0%}"]
    header = ["Kernel", "Threads", "Registers", "Spilled bytes", "Shared bytes", "Widest load", "Occupancy"]
    return table(header, rows.values())


def _load_bytes(opcode: str) -> int:
    sizes = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
    return next((sizes[part] for part in opcode.split(".") if part in sizes), 4)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_counts", description=__doc__)
    add = parser.add_argument
    add("--target", choices=TARGETS, default="sm_90", help="default: sm_90, an H100")
    add("--only", choices=["steps", "tree"], help="the steps and their kernels, or one tree's traffic")
    add("--rounds", type=int, default=64, help="that are counted in each fit (default: 64)")
    add("--shape", type=int, nargs=2, default=(50_000, 28), metavar=("ROWS", "FEATURES"), help="of the tree")
    add("--depth", type=int, default=8, help="of the tree")
    add("--multiprocessors", type=int, default=2, help="that the tree is spread over")
    arguments = parser.parse_args(argv)
    if min(arguments.rounds, *arguments.shape, arguments.depth, arguments.multiprocessors) < 1:
        parser.error("--rounds, --shape, --depth and --multiprocessors must be at least 1")
    target = arguments.target
    if arguments.only != "steps":
        counts = count_tree(Generated(*arguments.shape), arguments.depth, target, arguments.multiprocessors)
        print("A tree of depth {} on {:,} x {:,} rows,".format(arguments.depth, *arguments.shape), end=" ")
        print(f"on {arguments.multiprocessors} emulated multiprocessors.\n\n{describe_tree(counts)}\n")
    if arguments.only == "tree":
        return
    print("Counted on the emulator with {:,} x {} rows.".format(*_SHAPE), end=" ")
    print("A round is the median one, and the last two columns come before the first.\n")
    with _emulating(TARGETS[target], launches := defaultdict(set)) as device:
        print(f"{describe_fits(device, FITS, arguments.rounds)}\n", flush=True)
        print(f"{describe_calls(device, CALLS)}\n", flush=True)
    print(f"Compiled by NVRTC 13 for {target}. Occupancy is the most that a launch's resources allow.\n")
    print(describe_kernels(launches, target))


if __name__ == "__main__":
    main()
