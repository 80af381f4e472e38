"""The clustered ensemble, beside the script that a user would write for it with XGBoost."""

import numpy as np

from benchmarks.families import BOTH_DEVICES, Adapter, Job, Model

_N_MEMBERS, _N_CLUSTERS, _FEATURE_SHARE = 10, 3, 0.8


def _gpuboost(job: Job) -> Model:
    from gpuboost import ClusteredXGBClassifier, XGBClassifier

    member = XGBClassifier(**job.settings, device=job.device, n_jobs=job.n_threads)
    model = ClusteredXGBClassifier(member, _N_MEMBERS, _N_CLUSTERS, 1.0, _FEATURE_SHARE, voting="soft")
    return Model(model.fit, model.predict_proba)


def _xgboost(job: Job) -> Model:
    from sklearn.cluster import KMeans
    from sklearn.metrics import log_loss
    from xgboost import XGBClassifier

    chosen = []

    def fit(X: np.ndarray, y: np.ndarray) -> None:
        rng, n_rows, members = np.random.default_rng(0), len(y) * 4 // 5, []
        for _ in range(_N_MEMBERS):
            rows, counts = np.unique(rng.integers(n_rows, size=n_rows), return_counts=True)
            columns = rng.choice(X.shape[1], round(_FEATURE_SHARE * X.shape[1]), replace=False)
            member = XGBClassifier(**job.settings, device=job.device, n_jobs=job.n_threads)
            members.append((member.fit(X[np.ix_(rows, columns)], y[rows], sample_weight=counts), columns))
        shares = np.array([member.predict_proba(X[n_rows:, columns]) for member, columns in members])
        clusters = KMeans(_N_CLUSTERS, random_state=0).fit_predict(shares.reshape(_N_MEMBERS, -1))
        best_first = np.argsort([log_loss(y[n_rows:], each) for each in shares])
        chosen[:] = [members[i] for i in best_first[np.unique(clusters[best_first], return_index=True)[1]]]

    return Model(fit, lambda X: np.mean([each.predict_proba(X[:, columns]) for each, columns in chosen], 0))


CLUSTERED = {
    "gpuboost": Adapter(_gpuboost, "gpuboost", BOTH_DEVICES),
    "xgboost": Adapter(_xgboost, "xgboost", BOTH_DEVICES),
}
