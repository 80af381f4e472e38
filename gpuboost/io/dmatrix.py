"""The files of a DMatrix: its own binary form, and LibSVM and CSV text."""

import io
import json
import os
import zipfile
from dataclasses import replace
from urllib.parse import parse_qsl

import numpy as np
from scipy.sparse import csr_array

from gpuboost.backends.arrays import to_host
from gpuboost.backends.tables import SparseTable
from gpuboost.data.dataset import Dataset
from gpuboost.data.table import Table, read_table
from gpuboost.data.targets import read_any_weights, read_columns, read_group_starts
from gpuboost.io.files import AnyPath, write_file
from gpuboost.io.libsvm import read_libsvm

# A Dataset's fields, in the order of a file, which calls the base margins "margins".
_FIELDS = ("labels", "weights", "base_margins", "group_starts", "feature_weights")
_INFO = {field.removeprefix("base_"): field for field in _FIELDS}
_SPARSE_PARTS = ("data", "indices", "indptr")


def read_file(uri: AnyPath) -> Dataset:
    """A path, then optionally "?format=libsvm" (the default for text), or "?format=csv&label_column=0"."""
    path, query = os.fspath(uri), ""
    if not os.path.exists(path):
        path, _, query = path.partition("?")
    if zipfile.is_zipfile(path):
        return _read_binary(path)
    options = dict(parse_qsl(query))
    kind = options.pop("format", "csv" if path.endswith(".csv") else "libsvm")
    labels = weights = qid = None
    if kind == "libsvm" and options.keys() <= {"indexing_mode"}:
        first_index = {"0": 0, "1": 1}.get(options.get("indexing_mode", "0"))
        table, labels, weights, qid = read_libsvm(path, first_index)
    elif kind == "csv" and options.keys() <= {"label_column"}:
        table = np.loadtxt(path, delimiter=",", ndmin=2, converters=lambda text: float(text or "nan"))
        if "label_column" in options:
            column = int(options["label_column"])
            table, labels = np.delete(table, column, axis=1), table[:, column]
    else:
        raise ValueError(
            f"Cannot read {uri!r}. After the path may come '?format=libsvm' with indexing_mode, or "
            "'?format=csv' with label_column."
        )
    dataset = Dataset(read_table(table, path))
    return replace(
        dataset,
        labels=None if labels is None else read_columns(labels, len(dataset), f"The label in {path}"),
        weights=read_any_weights(weights, len(dataset), f"The weight in {path}"),
        group_starts=read_group_starts(None, qid, len(dataset)),
        is_open_ended=kind == "libsvm",
    )


def write_binary(dataset: Dataset, path: AnyPath) -> None:
    """NumPy's archive of arrays, with no pickle in it."""
    table, values = dataset.table, dataset.values
    arrays = {name: array for name, field in _INFO.items() if (array := getattr(dataset, field)) is not None}
    if table.kind.is_sparse:
        arrays |= {name: getattr(values.matrix, name) for name in _SPARSE_PARTS}
        arrays |= {"shape": values.shape, "absent": values.absent}
    else:
        arrays["values"] = to_host(values)
    lists = {"categories": table.categories, "declared": table.declared}
    for name, columns in lists.items():
        arrays |= {f"{name}{index}": known for index, known in columns.items() if known.dtype != object}
    header = {
        "feature_names": table.feature_names,
        **{
            name: [(i, known.tolist() if known.dtype == object else None) for i, known in columns.items()]
            for name, columns in lists.items()
        },
        "missing": table.missing,
        "times": table.times,
        "origins": list(table.origins.items()),
        "is_open_ended": dataset.is_open_ended,
    }
    # An error must not cost an earlier file.
    np.savez(contents := io.BytesIO(), header=json.dumps(header), **arrays)
    write_file(path, contents.getbuffer())


def _read_binary(path: str) -> Dataset:
    with np.load(path) as arrays:
        if "header" not in arrays:
            raise ValueError(f"{path} is an archive, but not one that DMatrix.save_binary wrote.")
        header, values = json.loads(arrays["header"].item()), arrays.get("values")
        if values is None:
            matrix = csr_array(tuple(arrays[name] for name in _SPARSE_PARTS), shape=tuple(arrays["shape"]))
            matrix.check_format()
            values = SparseTable(matrix, arrays["absent"].item())
        categories, declared = (
            {
                i: arrays[f"{name}{i}"] if known is None else np.array(known, object)
                for i, known in header[name]
            }
            for name in ("categories", "declared")
        )
        table = Table(
            values,
            header["feature_names"] and tuple(header["feature_names"]),
            categories,
            header["missing"],
            tuple(header["times"]),
            dict(header["origins"]),
            declared=declared,
        )
        info = {field: arrays.get(name) for name, field in _INFO.items()}
    return Dataset(table, is_open_ended=header["is_open_ended"], **info)
