"""LambdaMART for NDCG, over the pairs of each query's top 32 rows. y holds a relevance and a query."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks.families import Adapter, Job, Model, boosting


def _like_xgboost(module: str, job: Job) -> Model:
    ranker = import_module(module).XGBRanker(**job.settings, device=job.device, n_jobs=job.n_threads)
    # Given a host table, XGBoost would bin it on the CPU.
    place = import_module("cupy").asarray if (module, job.device) == ("xgboost", "cuda") else np.asarray

    def predict(X: np.ndarray) -> np.ndarray:
        scores = ranker.predict(place(X))
        return scores if isinstance(scores, np.ndarray) else scores.get()

    return Model(lambda X, y: ranker.fit(place(X), y[:, 0], qid=y[:, 1].astype(np.int64)), predict)


def _lightgbm(job: Job) -> Model:
    from lightgbm import LGBMRanker

    ranker = LGBMRanker(**boosting.lightgbm_settings(job), lambdarank_truncation_level=32)
    return Model(
        lambda X, y: ranker.fit(X, y[:, 0], group=np.bincount(y[:, 1].astype(np.int64))), ranker.predict
    )


ADAPTERS = {
    "gpuboost": Adapter(partial(_like_xgboost, "gpuboost"), "gpuboost", ("cpu", "cuda")),
    "xgboost": Adapter(partial(_like_xgboost, "xgboost"), "xgboost", ("cpu", "cuda")),
    "lightgbm": Adapter(_lightgbm, "lightgbm", ("cpu", "cuda")),
}
