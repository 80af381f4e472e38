"""LambdaMART for NDCG, over the pairs of each query's top 32 rows. y holds a relevance and a query."""

from importlib import import_module

import numpy as np

from benchmarks.families import BOTH_DEVICES, Adapter, Job, Model, boosting, twins, uploader


def _like_xgboost(module: str, job: Job) -> Model:
    ranker = import_module(module).XGBRanker(**job.settings, device=job.device, n_jobs=job.n_threads)
    upload = uploader(module, job)
    return Model(
        lambda X, y: ranker.fit(upload(X), y[:, 0], qid=y[:, 1].astype(np.int64)),
        lambda X: ranker.predict(upload(X)),
    )


def _lightgbm(job: Job) -> Model:
    from lightgbm import LGBMRanker

    ranker = LGBMRanker(**boosting.lightgbm_settings(job), lambdarank_truncation_level=32)
    return Model(
        lambda X, y: ranker.fit(X, y[:, 0], group=np.unique(y[:, 1], return_counts=True)[1]), ranker.predict
    )


RANKERS = {**twins(_like_xgboost), "lightgbm": Adapter(_lightgbm, "lightgbm", BOTH_DEVICES)}
