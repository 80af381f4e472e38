"""Two classes through the native interfaces: train, cv, batches from an iterator, and Dask."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.families import BOTH_DEVICES, Adapter, Job, Model, boosting, to_host, twins, uploader

_N_FOLDS, _N_BATCHES, _N_DASK_WORKERS = 5, 8, 2
_HOST = "127.0.0.1"

# Is given the module, the parameters, the rounds, X and y. Returns the boosters that it trained.
Script = Callable[[Any, dict[str, Any], int, Any, Any], list[Any]]


def _like_xgboost(script: Script, module: str, job: Job) -> Model:
    package, upload, boosters = import_module(module), uploader(module, job), []
    params = {**job.settings, "objective": "binary:logistic", "device": job.device, "nthread": job.n_threads}
    n_rounds = params.pop("n_estimators")

    def fit(X: Any, y: Any) -> None:
        boosters[:] = script(package, params, n_rounds, upload(X), y)
        boosting.check_device(module, job, boosters[0])

    return Model(fit, lambda X: np.mean([to_host(each.inplace_predict(X)) for each in boosters], axis=0))


def _train(xgb: Any, params: dict[str, Any], n_rounds: int, X: Any, y: Any) -> list[Any]:
    return [xgb.train(params, xgb.DMatrix(X, y), n_rounds)]


def _cv(xgb: Any, params: dict[str, Any], n_rounds: int, X: Any, y: Any) -> list[Any]:
    boosters = []

    class KeepModels(xgb.callback.TrainingCallback):
        def after_training(self, model: Any) -> Any:
            boosters.extend(fold.bst for fold in model.cvfolds)
            return model

    xgb.cv(params, xgb.DMatrix(X, y), n_rounds, nfold=_N_FOLDS, callbacks=[KeepModels()])
    return boosters


def _in_batches(is_paged: bool, module: str, job: Job) -> Model:
    def script(xgb: Any, params: dict[str, Any], n_rounds: int, X: Any, y: Any) -> list[Any]:
        size = -(-len(y) // _N_BATCHES)

        class Batches(xgb.DataIter):
            start = 0

            def next(self, input_data: Callable[..., None]) -> bool:
                rows, self.start = slice(self.start, self.start + size), self.start + size
                if has_rows := rows.start < len(y):
                    input_data(data=X[rows], label=y[rows])
                return has_rows

            def reset(self) -> None:
                self.start = 0

        if is_paged:
            matrix = xgb.ExtMemQuantileDMatrix(Batches(cache_prefix=str(job.folder / module)))
        else:
            matrix = xgb.QuantileDMatrix(Batches())
        return [xgb.train(params, matrix, n_rounds)]

    return _like_xgboost(script, module, job)


@contextmanager
def _dask_cluster(job: Job) -> Iterator[None]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            host=_HOST,
            n_workers=_N_DASK_WORKERS,
            threads_per_worker=_threads_per_worker(job),
            dashboard_address=None,
            local_directory=str(job.folder),
        ) as cluster,
        Client(cluster),
    ):
        yield


def _threads_per_worker(job: Job) -> int:
    return max(1, job.n_threads // _N_DASK_WORKERS)


def _on_dask(module: str, job: Job) -> Model:
    import dask.array
    from distributed import get_client

    client, on_dask = get_client(), import_module(f"{module}.dask")

    def script(xgb: Any, params: dict[str, Any], n_rounds: int, X: Any, y: Any) -> list[Any]:
        # XGBoost's workers have a network of their own, which would use the machine's outer address.
        own = {"coll_cfg": xgb.collective.Config(tracker_host_ip=_HOST)} if module == "xgboost" else {}
        return [on_dask.train(client, params, on_dask.DaskDMatrix(client, X, y), n_rounds, **own)["booster"]]

    def share_out(array: np.ndarray) -> Any:
        """An equal part to each worker. Left to itself, Dask may give one worker both."""
        parts = zip(np.array_split(array, _N_DASK_WORKERS), sorted(client.nthreads()), strict=True)
        return dask.array.concatenate(
            [
                dask.array.from_delayed(client.scatter(part, [worker], hash=False), part.shape, part.dtype)
                for part, worker in parts
            ]
        )

    model = _like_xgboost(script, module, job._replace(n_threads=_threads_per_worker(job)))
    return model._replace(place=share_out)


def _lightgbm(is_cv: bool, job: Job) -> Model:
    """By default its cv scores only the test rows, where the others also score the training rows."""
    import lightgbm

    params, boosters = {**boosting.lightgbm_settings(job), "objective": "binary"}, []
    n_rounds = params.pop("n_estimators")

    def fit(X: np.ndarray, y: np.ndarray) -> None:
        arguments = (params, lightgbm.Dataset(X, y), n_rounds)
        if is_cv:
            result = lightgbm.cv(*arguments, nfold=_N_FOLDS, stratified=False, return_cvbooster=True)
            boosters[:] = result["cvbooster"].boosters
        else:
            boosters[:] = [lightgbm.train(*arguments)]

    return Model(fit, lambda X: np.mean([booster.predict(X) for booster in boosters], axis=0))


def _with_lightgbm(script: Script) -> dict[str, Adapter]:
    lightgbm = Adapter(partial(_lightgbm, script is _cv), "lightgbm", BOTH_DEVICES)
    return {**twins(partial(_like_xgboost, script)), "lightgbm": lightgbm}


TRAIN, CV = _with_lightgbm(_train), _with_lightgbm(_cv)
ITERATED, PAGED = twins(partial(_in_batches, False)), twins(partial(_in_batches, True))
DASK = twins(_on_dask, devices=("cpu",), surroundings=_dask_cluster)
