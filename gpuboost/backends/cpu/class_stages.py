"""The level loop's steps for any number of classes, on the CPU."""

import numpy as np

from gpuboost.backends.classes import draw_modulus
from gpuboost.backends.cpu import classes, nodes
from gpuboost.backends.cpu.stages import CpuHistogramStages
from gpuboost.backends.cpu.team import Team
from gpuboost.backends.layout import N_STATS, Columns, Forest, Level, Page, Rows, Rules, Search
from gpuboost.backends.twigs import Impurity

_PADDING = 16  # cells, so that neither two classes nor two workers compete for a place in the cache


class CpuClassStages(CpuHistogramStages):
    """For CART trees on a table of one page. backends/classes.py says what is summed."""

    def __init__(
        self, team: Team, rules: Rules, page: Page, columns: Columns, n_classes: int, impurity: Impurity
    ) -> None:
        super().__init__(team, rules, page, columns, N_STATS)
        self.subtraction_pays, self.n_groups = False, min(team.size, rules.features_per_node)
        stride = columns.max_bins + _PADDING
        scratch = classes.Scratch(
            weights=self._per_worker(np.int64, page.n_rows),
            first_cells=self._per_worker(np.uint32, page.n_rows),
            totals=self._per_worker(np.int64, n_classes + _PADDING),
            sums=self._per_worker(np.int64, n_classes * stride),
            below=self._per_worker(np.uint32, stride),
            parts=self._per_worker(np.int64, 2, 3, stride),
            logs=self._per_worker(np.float64, 2, 3, stride),
        )
        self._settings = scratch, n_classes, draw_modulus(len(columns.features)), impurity == Impurity.GINI

    def build_histograms(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        """Left to `split_nodes`, which scans each histogram while it is in the cache."""

    def split_nodes(self, page: Page, rows: Rows, forest: Forest, search: Search, level: Level) -> None:
        arguments = (forest, search, level, self.rules)
        self._run(classes.find_class_splits, classes.Step(page.columns, rows, *arguments, *self._settings))
        self._run(nodes.apply_splits, *arguments)
