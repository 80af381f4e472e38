"""Training many boosted models on one binned table, and keeping the best of each kind."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from gpuboost.backends.interface import Backend
from gpuboost.backends.layout import Page
from gpuboost.backends.packing import pack_trees
from gpuboost.data.binning import Bins, Wishes, fit_bins
from gpuboost.data.dataset import Dataset
from gpuboost.model import Ensemble
from gpuboost.training.member_draws import Draw, draw_member, k_means_seed
from gpuboost.training.metrics import Metric
from gpuboost.training.objectives import Objective
from gpuboost.training.progress import progress_bar
from gpuboost.training.xgb.boosting import Boosting, Watched, require_room, untrained
from gpuboost.training.xgb.evaluation import Patience, Scorer, UnreadTotals, read_in_batches
from gpuboost.training.xgb.k_means import cluster, to_point
from gpuboost.training.xgb.selection import select_bins, select_page, widen
from gpuboost.training.xgb.setup import BoostingParams, set_up
from gpuboost.training.xgb.source import Prebinned
from gpuboost.training.xgb.trees import Binned, Features


class Plan(NamedTuple):
    """What is settled, and checked, before a device does any work."""

    dataset: Dataset  # has no row of weight 0
    n_categories: dict[int, int]  # by column, for those that hold the codes of categories
    training_rows: np.ndarray
    held_rows: np.ndarray
    objective: Objective
    params: BoostingParams
    n_rounds: int
    early_stopping_rounds: int
    metrics: list[Metric]  # the last one ranks the members
    scores_each_round: bool
    n_members: int
    n_clusters: int
    drawn_shape: tuple[int, int]  # the rows and the features that a member draws
    seed: int


class Member(NamedTuple):
    ensemble: Ensemble  # reads all columns of the table
    history: dict[str, list[float]]  # by metric, on the held-out rows
    patience: Patience
    features: np.ndarray
    seed: int


class Selection(NamedTuple):
    members: list[Member]
    scores: np.ndarray  # (n_members,) on the held-out rows
    clusters: np.ndarray  # (n_members,)
    chosen: np.ndarray  # the best member of each cluster


def train_clustered(backend: Backend, plan: Plan, verbose: bool | int | None) -> Selection:
    table = plan.dataset.values
    n_values = table.size + plan.drawn_shape[0] * plan.drawn_shape[1]
    n_rows = (plan.drawn_shape[0], len(plan.held_rows))
    require_room(backend, n_values, plan.params.max_bin, n_rows, plan.objective)
    bins, page = fit_bins(backend, table, Wishes(plan.params.max_bin, plan.n_categories))
    held = plan.dataset.take(plan.held_rows)
    held_values = backend.upload(held.values)
    metric, shape = plan.metrics[-1], (len(plan.training_rows), table.shape[1])
    scorer = Scorer(backend, plan.objective, held, plan.metrics)

    members, points, scores = [], [], np.empty(plan.n_members)
    with progress_bar(plan.n_members, "model", verbose) as advance:
        for index in range(plan.n_members):
            draw = draw_member(plan.seed, index, shape, plan.drawn_shape)
            member = _train_member(backend, plan, draw, bins, page, scorer)
            trees = pack_trees(member.ensemble, table.dtype, _rounds_in_use(member, plan))
            raw_scores = backend.predict(held_values, trees)
            scores[index] = scorer(raw_scores)[metric.name]
            members.append(member)
            points.append(to_point(backend, plan.objective.class_probabilities(backend, raw_scores)))
            advance(1, **{plan.metrics[-1].name: scores[index]})

    clusters = cluster(points, plan.n_clusters, k_means_seed(plan.seed))
    best_first = np.argsort(-scores if metric.higher_is_better else scores, kind="stable")
    chosen = best_first[np.unique(clusters[best_first], return_index=True)[1]]
    return Selection(members, scores, clusters, chosen)


def _train_member(
    backend: Backend, plan: Plan, draw: Draw, all_bins: Bins, whole: Page, scorer: Scorer
) -> Member:
    labels, weights = plan.dataset.labels, plan.dataset.weights
    # A row's count is its weight. Rows that were not drawn are left out, so that they cost no time.
    rows = plan.training_rows[draw.rows]
    weights = draw.counts * (1.0 if weights is None else weights[rows])
    bins = select_bins(all_bins, draw.features)
    page = select_page(backend, whole, rows, draw.features, bins)
    params = replace(plan.params, random_state=draw.seed)
    setup = set_up(Dataset(plan.dataset.table, labels[rows], weights), plan.objective, params)

    eval_pages = (
        [select_page(backend, whole, plan.held_rows, draw.features, bins)] if plan.scores_each_round else []
    )
    source, *watched = (Prebinned(Binned(bins, each, Features(), None)) for each in (page, *eval_pages))
    boosting = Boosting(
        backend, setup, source, list(map(Watched, watched)), untrained(setup, len(draw.features))
    )
    patience = Patience(plan.early_stopping_rounds, plan.metrics[-1].higher_is_better)
    history: dict[str, list[float]] = {}
    unread = UnreadTotals(backend)

    def add_round(index: int) -> Callable[[], dict[str, float]]:
        boosting.add_round(params.learning_rate)
        return scorer.queue(boosting.watched_scores[0], unread) if watched else dict

    def most_rounds(index: int) -> int:
        if not backend.is_asynchronous:
            return 1
        return patience.rounds_left(index) if plan.early_stopping_rounds else plan.n_rounds

    for index, scores, _ in read_in_batches(plan.n_rounds, add_round, most_rounds):
        for name, score in scores.items():
            history.setdefault(name, []).append(score)
        if plan.early_stopping_rounds and patience.runs_out(index, history[plan.metrics[-1].name][-1]):
            break
    ensemble = widen(cast(Ensemble, boosting.learner.learned()), draw.features, plan.dataset.n_features)
    return Member(ensemble, history, patience, draw.features, draw.seed)


def _rounds_in_use(member: Member, plan: Plan) -> range:
    best = member.patience.best_round
    return range(member.ensemble.n_rounds if best is None else (best + 1) * plan.params.num_parallel_tree)
