"""Training many boosted models on one binned table, and keeping the best of each kind."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost.backends.predict import pack_trees
from gpuboost.model import LEAF, Ensemble
from gpuboost.training.member_draws import Draw, draw_member, k_means_seed
from gpuboost.training.progress import progress_bar
from gpuboost.training.xgb.binned import Binned, bin_table, prebinned
from gpuboost.training.xgb.evaluation import Scorer
from gpuboost.training.xgb.k_means import cluster, to_point
from gpuboost.training.xgb.setup import Matrix, Setup, SharedBackend, require_room
from gpuboost.training.xgb.trainer import EvalsLog, Trainer, TrainOptions


class ClusteredPlan(NamedTuple):
    """What is settled, and checked, before a device does any work."""

    setup: Setup  # of all rows, of which none has weight 0; the last of its metrics ranks the members
    options: TrainOptions  # of each member
    training_rows: np.ndarray
    held_rows: np.ndarray
    scores_each_round: bool
    n_members: int
    n_clusters: int
    drawn_shape: tuple[int, int]  # the rows and the features that a member draws
    seed: int


class Member(NamedTuple):
    ensemble: Ensemble  # reads all columns of the table
    log: EvalsLog  # on the held-out rows
    attributes: dict[str, str]  # what early stopping found
    features: np.ndarray
    seed: int


class Clustering(NamedTuple):
    members: list[Member]
    scores: np.ndarray  # (n_members,) on the held-out rows
    clusters: np.ndarray  # (n_members,)
    chosen: np.ndarray  # the best member of each cluster


def train_clustered(device: SharedBackend, plan: ClusteredPlan, verbose: bool | int | None) -> Clustering:
    """`device` must be open."""
    backend, setup = device.backend, plan.setup
    values, objective, metric = setup.whole.values, setup.objective, setup.metrics[-1]
    n_values = values.size + plan.drawn_shape[0] * plan.drawn_shape[1]
    require_room(
        backend, n_values, setup.params.max_bin, (plan.drawn_shape[0], len(plan.held_rows)), objective
    )
    whole = bin_table(backend, setup.whole.own_table(), setup.params, setup.given_weights)
    held = setup.whole.take(plan.held_rows)
    held_values, scorer = backend.upload(held.values), Scorer(backend, objective, held, setup.metrics)

    members, points, scores = [], [], np.empty(plan.n_members)
    with progress_bar(plan.n_members, "model", verbose) as advance:
        for index in range(plan.n_members):
            draw = draw_member(plan.seed, index, (len(plan.training_rows), values.shape[1]), plan.drawn_shape)
            members.append(member := _train_member(device, plan, draw, whole))
            rounds = range(member.ensemble.n_rounds)
            if best := member.attributes.get("best_iteration"):
                rounds = range((int(best) + 1) * setup.params.num_parallel_tree)
            raw_scores = backend.predict(held_values, pack_trees(member.ensemble, values.dtype, rounds))
            scores[index] = scorer(raw_scores)[metric.name]
            points.append(to_point(backend, objective.class_probabilities(backend, raw_scores)))
            advance(1, **{metric.name: scores[index]})

    clusters = cluster(points, plan.n_clusters, k_means_seed(plan.seed))
    best_first = np.argsort(-scores if metric.higher_is_better else scores, kind="stable")
    chosen = best_first[np.unique(clusters[best_first], return_index=True)[1]]
    return Clustering(members, scores, clusters, chosen)


def _train_member(device: SharedBackend, plan: ClusteredPlan, draw: Draw, whole: Binned) -> Member:
    backend, setup, options = device.backend, plan.setup, plan.options
    # A row's count is its weight. Rows that were not drawn are left out, so that they cost no time.
    rows = plan.training_rows[draw.rows]
    drawn, binned = setup.whole.take(rows), whole.take(backend, rows, draw.features)
    drawn = replace(drawn, weights=draw.counts * (1.0 if drawn.weights is None else drawn.weights))
    dtrain, evals = Matrix(prebinned(drawn, binned)), []
    if plan.scores_each_round:
        held = whole.take(backend, plan.held_rows, draw.features)._replace(bins=binned.bins)
        evals = [(Matrix(prebinned(setup.whole.take(plan.held_rows), held)), "validation_0")]

    trainer = Trainer()
    trainer.params = {**setup.start.params, "random_state": draw.seed, "missing": None, "verbosity": 0}
    with trainer.hold(dtrain, evals, options, device):
        _, log = trainer.run(
            trainer, options, lambda _, is_late: trainer.step(dtrain, evals, options, is_late)
        )
        ensemble = _widened(trainer.model.ensemble, draw.features, setup.whole.n_features)
    return Member(ensemble, log, trainer.attributes, draw.features, draw.seed)


def _widened(ensemble: Ensemble, features: np.ndarray, n_features: int) -> Ensemble:
    """Trees that were grown on `features`, renumbered to read the whole table."""
    feature = np.where(ensemble.left == LEAF, ensemble.feature, features[ensemble.feature])
    return replace(ensemble, n_features=n_features, feature=feature.astype(ensemble.feature.dtype))
