"""XGBoost's containers for a table and its labels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from gpuboost.backends.arrays import device_of, placed_like, to_host
from gpuboost.backends.layout import Array
from gpuboost.backends.tables import kind_of
from gpuboost.data.dataset import Dataset
from gpuboost.data.encoding import TextNotes
from gpuboost.data.reading import without_blank_lines
from gpuboost.data.table import read_table
from gpuboost.data.targets import (
    read_any_weights,
    read_columns,
    read_group_starts,
    read_indices,
    read_margins,
    read_weights,
)
from gpuboost.io.dmatrix import read_file, write_binary
from gpuboost.native.iterator import DataIter, read_iterator
from gpuboost.training.params import check_choice, check_number
from gpuboost.training.xgb.custom import by_row
from gpuboost.training.xgb.features import names_of, renamed, retyped, types_of
from gpuboost.training.xgb.setup import Matrix, dataset_of

_FLOAT_INFO = ("label", "weight", "base_margin", "feature_weights")


class DMatrix(Matrix):
    """A copy of a table, with its labels. It is binned when first trained on, and keeps the bins.

    Parameters
    ----------
    data : array, data frame, sparse matrix, the path of a LibSVM, CSV or `save_binary` file, or a DataIter
        The bins of a DataIter's rows are kept as in an ExtMemQuantileDMatrix.
    label : (n_rows,) or (n_rows, n_targets)
    weight : one for each row, or in ranking for each group
    base_margin : (n_rows,) or (n_rows, n_outputs) raw scores to start from, in place of `base_score`
    missing : a number that means missing, as NaN always does
    feature_names, feature_types : one for each column; a type is "c" for categories or "q" for numbers
    group, qid : for ranking, the size of each group, or each row's query
    feature_weights : each column's chance in column sampling
    silent, nthread, enable_categorical : without effect
    """

    _stores_pages = True
    _placed: tuple[Dataset, dict[str, Array]] | None = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        if data_split_mode != 0:
            raise ValueError("data_split_mode must be 0: a table can be split among workers only by rows.")
        if label_lower_bound is not None or label_upper_bound is not None:
            raise ValueError("Bounds on labels are for survival objectives, which gpuboost does not support.")
        if isinstance(data, str | os.PathLike):
            self._dataset = read_file(data).with_missing(missing)
            self.set_info(feature_types=feature_types)
        elif isinstance(data, DataIter):
            table, info = read_iterator(data, self._stores_pages, missing, feature_types)
            self._dataset = Dataset.of(table)
            self.set_info(**info)
        else:
            data, label, weight = without_blank_lines(data, label, weight)
            notes = TextNotes({}, [])
            table = read_table(data, "data", missing=missing, feature_types=feature_types, notes=notes)
            table = table._replace(values=table.kind.copy())
            self._dataset = Dataset.of(table, texts=notes.converted, doubt=next(iter(notes.doubts), None))
        self.set_info(label=label, weight=weight, base_margin=base_margin, group=group, qid=qid)
        self.set_info(feature_names=feature_names, feature_weights=feature_weights)

    @classmethod
    def of(cls, dataset: Dataset, max_bin: int | None = None) -> Self:
        """A matrix of rows that are read and checked already."""
        matrix = cls.__new__(cls)
        matrix._dataset, matrix._max_bin = dataset, max_bin
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": None}

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace those that are given. An empty weight or base_margin removes it."""
        dataset, n_rows = self._dataset, self.num_row()
        if label is not None:
            dataset = replace(dataset, labels=read_columns(label, n_rows, "label"))
        if weight is not None:
            dataset = replace(dataset, weights=read_any_weights(weight, n_rows, "weight"))
        if base_margin is not None:
            dataset = replace(dataset, base_margins=read_margins(base_margin, n_rows))
        if group is not None or qid is not None:
            dataset = replace(dataset, group_starts=read_group_starts(group, qid, n_rows))
        if feature_weights is not None:
            if len(feature_weights) != self.num_col():
                n_given, n_features = len(feature_weights), self.num_col()
                raise ValueError(
                    f"feature_weights has {n_given} values, but there are {n_features} features."
                )
            chances = read_weights(feature_weights, self.num_col(), "feature_weights")
            dataset = replace(dataset, feature_weights=chances)
        if feature_names is not None:
            dataset = renamed(dataset, feature_names)
        if feature_types is not None:
            dataset = retyped(dataset, feature_types)
        self._dataset = dataset

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{check_choice("field", field, _FLOAT_INFO): data})

    def get_float_info(self, field: str) -> Array:
        """A copy, on the device if the table is there. It is empty if it was never set."""
        dataset, name = self._dataset, check_choice("field", field, _FLOAT_INFO)
        if self._placed is None or self._placed[0] is not dataset:
            self._placed = (dataset, {})
        if name not in (placed := self._placed[1]):
            margins = None if dataset.base_margins is None else by_row(dataset.base_margins.T)
            values = (dataset.labels, dataset.weights, margins, dataset.feature_weights)[
                _FLOAT_INFO.index(name)
            ]
            placed[name] = placed_like(np.empty(0) if values is None else values, dataset.table.values)
        with device_of(placed[name]):
            return placed[name].copy()

    def get_uint_info(self, field: str) -> np.ndarray:
        check_choice("field", field, ["group_ptr"])
        return np.array([] if self._dataset.group_starts is None else self._dataset.group_starts, np.int64)

    def get_label(self) -> Array:
        return self.get_float_info("label")

    def get_weight(self) -> Array:
        return self.get_float_info("weight")

    def get_base_margin(self) -> Array:
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        return np.diff(self.get_uint_info("group_ptr"))

    def get_data(self) -> csr_matrix:
        """The values that are present, with codes for categories."""
        stored = kind_of(self._dataset.values).whole("get_data").entries()
        present = ~np.isnan(stored.data)
        return csr_matrix((stored.data[present], (stored.row[present], stored.col[present])), stored.shape)

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads quickly. XGBoost cannot read it."""
        self._dataset.table.kind.whole("save_binary")
        self._dataset.refuse_doubt()
        write_binary(self._dataset, fname)

    def num_row(self) -> int:
        return len(self._dataset)

    def num_col(self) -> int:
        return self._dataset.n_features

    def num_nonmissing(self) -> int:
        if (values := self._dataset.table.kind).is_batched:
            return sum(int(np.count_nonzero(~np.isnan(to_host(block)))) for block in values.blocks())
        return self.get_data().nnz

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """A new matrix of the rows with these indices. With `allow_groups`, they keep their groups."""
        if self._dataset.group_starts is not None and not allow_groups:
            raise ValueError("This DMatrix has groups. Pass allow_groups=True to slice it.")
        part = subset(self._dataset, read_indices(rindex, self.num_row(), "rindex"))
        return DMatrix.of(replace(part.with_table(part.own_table()), texts=part.own_texts()))

    @property
    def feature_names(self) -> list[str] | None:
        return names_of(self._dataset.table)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._dataset = renamed(self._dataset, names)

    @property
    def feature_types(self) -> list[str] | None:
        return types_of(self._dataset.table.schema("DMatrix"))

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self.set_info(feature_types=types)


class QuantileDMatrix(DMatrix):
    """A DMatrix that also says how it is to be binned.

    `max_bin` is the default of the parameter of that name. With `ref`, the bins are those of that matrix.
    Of a DataIter's rows, only the bins are held, in the memory of the device. As in XGBoost,
    `max_quantile_batches` has no effect.
    """

    _stores_pages = False

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **info: Any,
    ) -> None:
        super().__init__(data, label, **info)
        if max_bin is not None:
            self._max_bin = check_number("max_bin", max_bin, "[2, 65536]", Integral)
        if ref is not None:
            reference = dataset_of(ref, "ref")
            dataset = self._dataset.conformed(reference.table.schema("ref"), "data")
            self._dataset, self._max_bin = (
                dataset.with_table(dataset.table, reference),
                max_bin or ref._max_bin,
            )


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A QuantileDMatrix of a DataIter, whose bins lie on disk or in pinned host memory, as that says."""

    _stores_pages = True

    def __init__(self, data: DataIter, *, cache_host_ratio: float | None = None, **options: Any) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a gpuboost.DataIter, got {type(data).__name__}.")
        if cache_host_ratio not in (None, 1):
            raise ValueError(
                "cache_host_ratio must be 1: no page stays on the GPU. QuantileDMatrix keeps all there."
            )
        super().__init__(data, **options)


def subset(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """Some rows of a matrix, in the bins of all. In ranking, the weights are by group."""
    dataset.table.kind.whole("cv or slice")
    part = dataset.checked(needs_labels=False).take(rows)
    weights, starts = part.weights, part.group_starts
    weights = weights if weights is None or starts is None else weights[starts[:-1]]
    return replace(part, labels=None if dataset.labels is None else part.labels, weights=weights)
