"""SciPy's sparse matrices as tables."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse

from gpuboost.backends.tables import SparseTable
from gpuboost.data.columns import Column
from gpuboost.data.numbers import fits_float32, float_type, is_marker


def canonical(matrix: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """A CSR matrix with ascending, unrepeated columns. It shares the arrays of one that is so already."""
    rows = sparse.csr_array(matrix)
    # SciPy checks little as a matrix is built, and compiled loops would follow a bad index anywhere.
    if rows.nnz and not 0 <= rows.indices.min() <= rows.indices.max() < rows.shape[1]:
        raise ValueError(f"The sparse matrix has column indices outside its {rows.shape[1]} columns.")
    if (rows.indptr[1:] < rows.indptr[:-1]).any():
        raise ValueError("The sparse matrix has an indptr that does not ascend.")
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_floats(rows: sparse.csr_array, missing: float) -> sparse.csr_array:
    values = rows.data.astype(float_type(rows.dtype), copy=False)
    if missing == missing:
        values = np.where(is_marker(rows.data, missing), np.nan, values)
    return rows if values is rows.data else sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def with_encoded(
    table: SparseTable,
    source: sparse.csr_array,
    indices: Iterable[int],
    encode: Callable[[int, Column], np.ndarray],
) -> SparseTable:
    """`table` with some columns replaced by what `encode` makes of those of `source`."""
    indices = sorted(indices)
    entries, by_column = table.matrix.tocoo(), source[:, indices].tocsc()
    is_kept = ~np.isin(entries.col, indices)
    parts = [(entries.data[is_kept], entries.row[is_kept], entries.col[is_kept])]
    for index, begin, end in zip(indices, by_column.indptr, by_column.indptr[1:], strict=False):
        codes = np.full(len(table), end - begin if table.absent == 0 else -1)
        codes[by_column.indices[begin:end]] = np.arange(end - begin)
        values = encode(index, Column(np.append(by_column.data[begin:end], source.dtype.type(0)), codes))
        rows = np.flatnonzero(values != 0 if table.absent == 0 else values == values)
        parts.append((values[rows], rows, np.full(len(rows), index)))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return SparseTable(canonical(sparse.coo_array((values, (rows, columns)), table.shape)), table.absent)


def narrowed(table: SparseTable) -> SparseTable:
    """As float32, if that rounds nothing."""
    is_narrow = fits_float32(table.matrix.data)
    return SparseTable(table.matrix.astype(np.float32, copy=False), table.absent) if is_narrow else table
