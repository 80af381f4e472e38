"""The inside of a DMatrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.peers import ALONE, Peers
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.batches import BatchTable
from gpuboost.data.dataset import Dataset
from gpuboost.data.table import Schema, Table, conform, read_table
from gpuboost.training.xgb.row_info import row_weights
from gpuboost.training.xgb.source import Source
from gpuboost.training.xgb.trees import Features


@dataclass(frozen=True, eq=False)
class Rows:
    """A table and what is known of its rows. It never changes, so work done on it can be kept."""

    table: Table  # says what the columns are; the values are those of `source`
    source: Source
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None  # of the rows, or of the groups
    margins: np.ndarray | None = None
    group_starts: np.ndarray | None = None
    feature_weights: np.ndarray | None = None
    is_open_ended: bool = False  # a sparse table that stands for any wider one too

    @classmethod
    def of(cls, table: Table, reference: Source | None = None) -> Self:
        counts = {column: len(values) for column, values in table.categories.items()}
        return cls(table, Source(table.values, Features(table.feature_names, counts), reference))

    def __len__(self) -> int:
        return len(self.source)

    @property
    def n_targets(self) -> int:
        return 1 if self.labels is None else self.labels[:1].size

    @property
    def peers(self) -> Peers:
        return self.table.values.peers if isinstance(self.table.values, BatchTable) else ALONE

    def with_table(self, table: Table, reference: Source | None = None) -> Self:
        return replace(self, table=table, source=self.of(table, reference).source)

    def own_table(self) -> Table:
        return self.table._replace(values=self.source.values)

    def dataset(self, whose: str = "", needs_labels: bool = True) -> Dataset:
        """Its table has no columns, so that choosing rows of it costs nothing."""
        if self.labels is None and needs_labels:
            raise ValueError(f"The labels{whose} are missing. Pass label to DMatrix.")
        weights = self.weights
        if weights is not None:
            weights = row_weights(weights, self.group_starts, len(self), f"The weight{whose}")
        labels = np.zeros(len(self)) if self.labels is None else self.labels
        return Dataset(self.table, labels, weights, self.margins, self.group_starts, self.peers)

    def part(self, rows: np.ndarray) -> Self:
        """Some rows, in the bins of all. Nothing of the table is copied until it is needed."""
        part = self.dataset(needs_labels=False).take(rows)
        labels, weights, margins, starts = part.labels, part.weights, part.base_margins, part.group_starts
        return replace(
            self,
            source=self.source.part(rows),
            labels=None if self.labels is None else labels,
            weights=weights if weights is None or starts is None else weights[starts[:-1]],
            margins=margins,
            group_starts=starts,
        )

    def with_missing(self, missing: float | None) -> Self:
        """These rows with `missing` read as NaN, unless they were read with such a value of their own."""
        if missing is None or missing != missing or not np.isnan(self.table.missing):
            return self
        return self.read_again("missing", missing, None)

    def read_again(self, argument: str, missing: float, types: Sequence[str] | None) -> Self:
        """Only a table of plain numbers still holds the values that it was read from."""
        table, values = self.table, self.source.values
        if table.categories or table.times or table.origins or isinstance(values, BatchTable):
            raise ValueError(
                f"With categories, times or batches, pass {argument} when the DMatrix is made from its table."
            )
        values = values.matrix if isinstance(values, SparseTable) else values
        read = read_table(values, missing=missing, feature_types=types)
        return self.with_table(read._replace(feature_names=table.feature_names))

    def conformed(self, schema: Schema, name: str) -> Self:
        """These rows with the columns of `schema`. If they have them already, their bins are kept."""
        if isinstance(self.table.values, BatchTable):
            return self._conformed_batches(schema, name)
        rows = self._widened(schema.n_features)
        table = conform(rows.table, schema, name)
        old, new = rows.table.values, table.values
        is_sparse = isinstance(old, SparseTable)
        if new is old or (is_sparse and new.matrix is old.matrix and str(new.absent) == str(old.absent)):
            return rows
        is_whole = rows.source.values is old
        return rows.with_table(table if is_whole else conform(rows.own_table(), schema, name))

    def _conformed_batches(self, schema: Schema, name: str) -> Self:
        batches, own = self.table.values, self.table._replace(values=None)
        gaps = np.full((1, batches.n_features), np.nan, batches.dtype)
        table = conform(own._replace(values=gaps), schema, name)
        if table.values is gaps and not schema.absent_is_missing:
            return self
        batches = batches.changed(lambda values: conform(own._replace(values=values), schema, name).values)
        dtype = np.dtype(np.float64) if own.origins or schema.origins else batches.dtype
        return self.with_table(table._replace(values=replace(batches, dtype=dtype)))

    def _widened(self, n_features: int) -> Self:
        if not self.is_open_ended or self.table.values.shape[1] >= n_features:
            return self
        values = self.source.values
        parts = (values.matrix.data, values.matrix.indices, values.matrix.indptr)
        wider = replace(values, matrix=csr_array(parts, shape=(len(self), n_features)))
        return self.with_table(self.table._replace(values=wider))
