"""A table and what is known of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.arrays import take_rows
from gpuboost.backends.communicator import ALONE, Communicator
from gpuboost.backends.layout import Array
from gpuboost.data.columns import Column
from gpuboost.data.table import Schema, Table, conform, read_table
from gpuboost.data.targets import row_weights


@dataclass(frozen=True, eq=False)
class Dataset:
    """It never changes, so work done on it can be kept. It is equal only to itself.

    A DMatrix is filled in any order, so its dataset may lack labels or hold a weight for each group.
    `checked` settles both. All other datasets are read in that form.
    """

    table: Table
    labels: Any = None  # (n_rows,) or (n_rows, n_targets) float64; a class is its index
    weights: np.ndarray | None = None  # (n_rows,); in ranking, each row has the weight of its group
    base_margins: np.ndarray | None = None  # (n_rows, n_outputs) raw scores, in place of the base scores
    group_starts: np.ndarray | None = None  # (n_groups + 1,) int64, for ranking
    comm: Communicator = ALONE  # with several, there are no groups and no rows of weight 0
    classes: Sequence[np.ndarray] = ()  # what the labels of each target stand for; none for regression
    feature_weights: np.ndarray | None = None
    is_open_ended: bool = False  # the table is sparse, and stands for any wider one too
    rows: np.ndarray | None = None  # which rows of the table these are, if not all
    table_weights: np.ndarray | None = (
        None  # with `rows`, the weights of all the table's, which its bins follow
    )
    texts: dict[int, Column] = field(default_factory=dict)  # those of a DMatrix that became numbers or dates
    doubt: str | None = None  # why only a model can tell what the table's texts are
    reference: "Dataset | None" = None  # whose bins the table is to have
    cache: dict[str, Any] = field(default_factory=dict)  # the table's binned forms, shared by all that use it

    @classmethod
    def of(cls, table: Table, **fields: Any) -> Self:
        """With the workers that hold the rest of `table`."""
        return cls(table, comm=table.kind.comm, **fields)

    def __len__(self) -> int:
        return len(self.table.values if self.rows is None else self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    @cached_property
    def values(self) -> Array:
        """(n_rows, n_features). A subset's are copied out of the table when first asked for."""
        return self.table.values if self.rows is None else take_rows(self.table.values, self.rows)

    @property
    def n_features(self) -> int:
        return self.table.values.shape[1]

    @property
    def n_targets(self) -> int:
        return 1 if self.labels is None else self.labels[:1].size

    @property
    def n_classes(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes))

    def checked(self, whose: str = "", needs_labels: bool = True) -> Self:
        """With labels, which are zeros if there are none, and with any weights by row."""
        if self.labels is None and needs_labels:
            raise ValueError(f"The labels{whose} are missing. Pass label to DMatrix.")
        labels, weights = np.zeros(len(self)) if self.labels is None else self.labels, self.weights
        if weights is not None:
            weights = row_weights(weights, self.group_starts, len(self), f"The weight{whose}")
        is_same = labels is self.labels and weights is self.weights
        return self if is_same else replace(self, labels=labels, weights=weights)

    def take(self, rows: np.ndarray) -> Self:
        """The `rows` of a checked dataset, in their order. Those of a group must stay together.

        The result shares the table, and so has the bins of all its rows.
        """
        starts = self.group_starts
        if starts is not None:
            groups = np.searchsorted(starts, rows, side="right")
            starts = np.append(np.flatnonzero(np.diff(groups, prepend=0)), len(rows))
        by_row = {"labels": self.labels, "weights": self.weights, "base_margins": self.base_margins}
        taken: dict[str, Any] = {name: each[rows] for name, each in by_row.items() if each is not None}
        taken["table_weights"] = self.weights if self.rows is None else self.table_weights
        return replace(
            self, group_starts=starts, rows=rows if self.rows is None else self.rows[rows], **taken
        )

    def weighted_rows(self) -> np.ndarray | None:
        """The rows whose weight is not 0, or None if that is all of them."""
        return None if self.weights is None or self.weights.all() else np.flatnonzero(self.weights)

    def without_weightless_rows(self) -> Self:
        rows = self.weighted_rows()
        return self if rows is None else self.take(rows)

    def whole(self) -> Self:
        """The labels and weights of all workers, with a table of no columns."""
        labels = self.comm.whole(self.labels)
        weights = None if self.weights is None else self.comm.whole(self.weights)
        return type(self)(Table(np.empty((len(labels), 0)), None), labels, weights)

    def own_table(self) -> Table:
        """A table of just these rows."""
        return self.table if self.rows is None else self.table._replace(values=self.values)

    def own_texts(self) -> dict[int, Column]:
        """The `texts` of just these rows."""
        if (rows := self.rows) is None:
            return self.texts
        return {
            index: each._replace(codes=rows if each.codes is None else each.codes[rows])
            for index, each in self.texts.items()
        }

    def refuse_doubt(self) -> None:
        if self.doubt is not None:
            raise ValueError(self.doubt)

    def with_table(self, table: Table, reference: "Dataset | None" = None) -> Self:
        """`table` holds just these rows. It is binned anew, in the bins of any `reference`."""
        return replace(
            self, table=table, rows=None, table_weights=None, texts={}, reference=reference, cache={}
        )

    def with_missing(self, missing: float | None) -> Self:
        """With `missing` read as NaN, unless the table was read with such a value of its own."""
        if missing is None or missing != missing or not np.isnan(self.table.missing):
            return self
        return self.read_again("missing", missing, None)

    def read_again(self, argument: str, missing: float, feature_types: Sequence[str] | None) -> Self:
        """Only a table of plain numbers still holds the values that it was read from."""
        table = self.own_table()
        if table.categories or table.times or table.origins or table.kind.is_batched:
            raise ValueError(
                f"With categories, times or batches, pass {argument} when the DMatrix is made from its table."
            )
        read = read_table(table.kind.matrix, missing=missing, feature_types=feature_types)
        return self.with_table(read._replace(feature_names=table.feature_names))

    def conformed(self, schema: Schema, name: str) -> Self:
        """With the columns of `schema`. If it has them already, its bins are kept."""
        dataset = self._widened(schema.n_features)
        table = conform(dataset.table, schema, name, dataset.texts)
        if table.values is dataset.table.values:
            return dataset
        is_whole = dataset.rows is None
        return dataset.with_table(
            table if is_whole else conform(dataset.own_table(), schema, name, dataset.own_texts())
        )

    def _widened(self, n_features: int) -> Self:
        if not self.is_open_ended or self.n_features >= n_features:
            return self
        matrix = self.values.matrix
        wider = csr_array((matrix.data, matrix.indices, matrix.indptr), shape=(len(self), n_features))
        return self.with_table(self.table._replace(values=replace(self.values, matrix=wider)))
