"""Room for more codes, in the columns of which an XGBoost file knew only those that its splits name."""

import numpy as np

from gpuboost.data.batches import BatchTable
from gpuboost.data.limits import MAX_CATEGORIES
from gpuboost.data.schema import Schema
from gpuboost.data.training import host_column
from gpuboost.training.xgb.rows import Rows


def with_all_codes(schema: Schema) -> Schema:
    """For reading rows to train on, before it is known which codes they hold."""
    return _with_counts(schema, dict.fromkeys(schema.coded, MAX_CATEGORIES))


def with_codes_of(rows: Rows, schema: Schema) -> Schema:
    """The last code stands for all that are out of range, so no row to train on may have it."""
    if not schema.coded:
        return schema
    values = rows.conformed(with_all_codes(schema), "dtrain").source.values
    counts = {index: len(schema.categories[index]) for index in schema.coded}
    for block in values.blocks() if isinstance(values, BatchTable) else [values]:
        for index in counts:
            counts[index] = max(counts[index], int(np.nanmax(host_column(block, index), initial=0)) + 2)
    counts = {index: rows.peers.highest(count) for index, count in counts.items()}
    for index, count in counts.items():
        if count > MAX_CATEGORIES:
            raise ValueError(
                f"The model takes codes in column {index}, and those to train on must be in "
                f"[0, {MAX_CATEGORIES - 1:,}). Use NaN for a missing value."
            )
    return _with_counts(schema, counts)


def _with_counts(schema: Schema, counts: dict[int, int]) -> Schema:
    codes = {index: np.arange(count, dtype=np.int32) for index, count in counts.items()}
    return schema._replace(categories=schema.categories | codes)
