"""The finder over sorted rows on the CPU: hands its compiled loops the scratch memory that they need."""

import numpy as np

from gpuboost.backends.cpu import abreast, ranks, subtrees
from gpuboost.backends.cpu.binning import flatten
from gpuboost.backends.cpu.impurity import Tally
from gpuboost.backends.cpu.ordering import LANES, N_COUNTS
from gpuboost.backends.cpu.stages import aligned_zeros
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.interface import Finder
from gpuboost.backends.twigs import TWIG, Grove, Sample, TwigRules, Wave

MIN_SHARED_ROWS = 2048  # a smaller subtree is not worth another wave
_TASKS_PER_THREAD = 8
_CELLS_PER_TASK = 2**18  # so that a thread's tasks take under a second, after which Ctrl-C is heard
_LEVELS = 16  # of a typical subtree
_REUSED_BYTES_PER_ROW, _MAX_REUSED_BYTES = 64, 31 * 2**20


class CpuFinder(Finder):
    def __init__(self, team: Team, table: np.ndarray, rules: TwigRules, list_length: int) -> None:
        self._team, self._table, self._rules = team, flatten(table), rules
        self._ranks = ranks.rank_table(table)
        n_tasks, task_rows = _TASKS_PER_THREAD * team.size, 1 + _CELLS_PER_TASK // rules.features_per_node
        self._limit = min(max(MIN_SHARED_ROWS, list_length // n_tasks), task_rows)
        self._rows_per_call = n_tasks * task_rows

        def per_worker(dtype: np.typing.DTypeLike, *shape: int) -> np.ndarray:
            # Padded, so that no two workers write to one cache line.
            return aligned_zeros((team.size, *shape[:-1], (shape[-1] // LANES + 2) * LANES), dtype)

        n_rows, n_values = len(table), rules.n_values
        # glibc keeps freed memory up to the size of the largest block that it has freed. Without this one,
        # each round of boosting would hand its temporary arrays back to the system, and fault them in again.
        np.empty(min(_REUSED_BYTES_PER_ROW * n_rows, _MAX_REUSED_BYTES), np.uint8)
        tally = Tally(
            weights=per_worker(np.float64, 3 * n_rows),
            amounts=per_worker(np.float64, rules.n_targets, 3 * n_rows),
            totals=per_worker(np.float64, n_values),
            left=per_worker(np.float64, n_values),
            present=per_worker(np.int32, n_values),
        )
        self._benches = subtrees.Bench(
            tally,
            keys=per_worker(self._table.bits.dtype, 2, n_rows),
            order=per_worker(np.uint32, 2, n_rows),
            counts=per_worker(np.int32, N_COUNTS),
            stack=per_worker(TWIG, subtrees.STACK_TWIGS),
            seats=per_worker(np.uint16, ranks.MAX_ROWS),
            lanes=abreast.Lanes(
                features=per_worker(np.int64, abreast.LANES),
                keys=per_worker(self._table.bits.dtype, abreast.LANES * abreast.MAX_ROWS),
                sums=aligned_zeros((team.size, abreast.N_PLANES, abreast.LANES * abreast.MAX_ROWS), np.int64),
            ),
        )

    def list_rows(
        self, sample: Sample, centre: float, stats: np.ndarray, grove: Grove, n_listed: np.ndarray
    ) -> None:
        pairs = stats.reshape(len(stats), 2 * stats.shape[1])
        self._team.run(subtrees.list_rows, sample, centre, pairs, grove.lists[0], n_listed)

    def grow_twigs(self, sample: Sample, grove: Grove, wave: Wave) -> None:
        source = subtrees.Source(self._table, self._ranks, sample, self._rules)
        for twigs in self._in_runs(wave.twigs[: wave.n_twigs], grove.list_length):
            run = wave._replace(twigs=twigs, n_twigs=len(twigs))
            self._team.run(subtrees.grow_twigs, run, source, grove, self._benches, self._limit)

    def _in_runs(self, twigs: np.ndarray, most_rows: int) -> list[np.ndarray]:
        if most_rows <= self._rows_per_call:
            return [twigs]
        sizes = twigs["end"] - twigs["begin"]
        work = np.where(sizes > self._limit, np.minimum(sizes // _LEVELS, self._limit), sizes)
        return np.split(twigs, np.flatnonzero(np.diff(np.cumsum(work) // self._rows_per_call)) + 1)
