"""Predicting each partition where it lies."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future, futures_of

from gpuboost.dask.matrix import DaskDMatrix
from gpuboost.dask.partitions import aligned, by_rows, client_or_default, delayed_batches
from gpuboost.native.booster import Booster
from gpuboost.native.iterator import Batch, count_rows
from gpuboost.native.matrix import QuantileDMatrix

_Predictor = Callable[[Any, Batch], Any]  # of a model and a batch


def predict(client: Client | None, model: Any, data: Any, *, method: str = "predict", **options: Any) -> Any:
    """The lazy predictions of any fitted model, or of what `train` returned.

    `data` is a Dask array, a Dask data frame or a DaskDMatrix. A data frame gives a series or a data frame
    with its index, unless the result has over two axes; all else gives an array. `method` names another of
    the model's, such as "predict_proba", and `options` go to it. `base_margin` is partitioned like `data`.
    """
    client, model = client_or_default(client), model.result() if isinstance(model, Future) else model
    model = model["booster"] if isinstance(model, Mapping) else model
    model = model.to_local() if hasattr(model, "to_local") else model
    batches: list[Batch]
    if isinstance(data, DaskDMatrix):
        if data.missing is not None and not np.isnan(data.missing):
            if not isinstance(model, Booster):
                raise ValueError("An estimator cannot use a DaskDMatrix's missing. Pass it the collection.")
            options = {"missing": data.missing} | options
        batches = [{name: dask.delayed(part) for name, part in batch.items()} for batch in data.batches]
        data, is_frame = data.data, False
    else:
        given = {"data": data, "base_margin": options.pop("base_margin", None)}
        batches, is_frame = delayed_batches(given), hasattr(data, "columns")
    predictor = partial(_predict, method, options)
    shared = client.persist(dask.delayed(model, name=f"model-{uuid.uuid4().hex}", traverse=False))

    # One row of gaps shows the type and the shape of the results, and any fault in the options. A worker
    # predicts it, since this machine may lack the model's device.
    n_features = model.num_features() if isinstance(model, Booster) else model.n_features_in_
    gaps = {"data": np.full((1, n_features), np.nan)}
    empty = client.submit(predictor, *futures_of(shared), gaps, pure=False).result()
    if isinstance(empty, list):
        raise ValueError(f"{method} gives an array for each target, which Dask cannot join. Use map_blocks.")
    empty, is_frame = empty[:0], is_frame and empty.ndim <= 2
    task = dask.delayed(partial(_predict_batch, predictor, empty, is_frame, list(batches[0])))
    # Parts go as plain arguments: inside a dict, Dask would let go of their futures.
    results = [task(shared, *batch.values()) for batch in batches]
    if is_frame:
        from dask.dataframe import from_delayed

        return from_delayed(results, _as_frame(empty, data._meta), data.divisions, verify_meta=False)
    sizes = by_rows(data, "data").chunks[0] if isinstance(data, da.Array) else [np.nan] * len(results)
    arrays = [
        da.from_delayed(each, (size, *empty.shape[1:]), empty.dtype)
        for each, size in zip(results, sizes, strict=True)
    ]
    return da.concatenate(arrays)


def inplace_predict(client: Client | None, model: Any, data: Any, **options: Any) -> Any:
    """`predict`, with the options of `Booster.inplace_predict`."""
    return predict(client, model, data, method="inplace_predict", **options)


def _predict(method: str, options: Mapping[str, Any], model: Any, batch: Batch) -> Any:
    X, options = batch["data"], dict(options) | {name: batch[name] for name in batch.keys() & {"base_margin"}}
    if isinstance(model, Booster) and method == "predict":
        X = QuantileDMatrix(
            X, missing=options.pop("missing", None), base_margin=options.pop("base_margin", None)
        )
    return getattr(model, method)(X, **options)


def _predict_batch(
    predictor: _Predictor, empty: np.ndarray, is_frame: bool, names: list[str], model: Any, *parts: Any
) -> Any:
    batch = dict(zip(names, parts, strict=True))
    result = predictor(model, aligned(batch)) if count_rows(batch["data"]) else empty
    return _as_frame(result, batch["data"]) if is_frame else result


def _as_frame(result: Any, frame: Any) -> Any:
    """In the library of `frame`, and with its index."""
    table = type(frame)(result, index=frame.index)
    return table if result.ndim == 2 else table[0].rename("prediction")
