"""A vote among XGB models that are both good and unlike each other."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from gpuboost.backends import Backend
from gpuboost.backends.arrays import placed_like
from gpuboost.backends.layout import Array
from gpuboost.backends.predict import pack_trees
from gpuboost.data.dataset import Dataset
from gpuboost.data.reading import class_labels, read_dense_dataset
from gpuboost.data.table import Table
from gpuboost.estimators import persistence
from gpuboost.estimators.base import Classifier, Estimator, labels_of
from gpuboost.estimators.xgb import XGBClassifier, for_classes, likeliest_codes
from gpuboost.estimators.xgb_params import functions_in
from gpuboost.inspection.view import ModelView
from gpuboost.model import Ensemble
from gpuboost.model.structure import as_shares
from gpuboost.native.training import read_options
from gpuboost.training.member_draws import hold_out
from gpuboost.training.params import check_number, check_tree_count, type_name
from gpuboost.training.randomness import read_seed
from gpuboost.training.xgb.clustered import ClusteredPlan, Member, train_clustered
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.param_names import ALIASES
from gpuboost.training.xgb.setup import Matrix, Setup, SharedBackend
from gpuboost.warnings import warn_caller

_BY_FEATURE_OR_DART = (
    "monotone_constraints",
    "interaction_constraints",
    "feature_weights",
    "rate_drop",
    "one_drop",
)


class ClusteredXGBClassifier(Classifier, Estimator):
    """Trains many XGB models, clusters them by their predictions, and lets each cluster's best one vote.

    Parameters
    ----------
    estimator : gpuboost.XGBClassifier, default=None
        Gives the members their parameters; None is `XGBClassifier()`. Its last `eval_metric`, by default
        the log loss, ranks them. Its `early_stopping_rounds` watches the held-out rows.
    n_estimators : int, default=20
        How many members to train.
    n_clusters : int, default=5
        How many clusters to form, and so how many members vote. At most `n_estimators`.
    max_samples : int or float, default=1.0
        The rows that a member draws, with replacement: a count, or a share of those not held out.
    max_features : int or float, default=0.8
        The features that a member draws, without replacement: a count, or a share rounded to the nearest.
    voting : {"hard", "soft"}, default="hard"
        Count the members' labels, or average their probabilities. A tie goes to the first class.
    validation_fraction : float, default=0.2
        The share of each class that is held out from all members, to cluster and rank them.
    random_state : int or NumPy generator, default=None
        Seeds the held-out rows, the members and K-means. None is the estimator's, and failing that 0.
    n_jobs : int, default=None
        CPU threads; -1 is all that the process may use. None is the estimator's.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" is the estimator's, by default a GPU if one works.
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    estimators_ : list of XGBClassifier
        The member chosen from each cluster. Each takes the same X as the ensemble, with all its columns.
    chosen_indices_ : ndarray of shape (n_clusters,)
        Where each of `estimators_` stands among all the members.
    cluster_labels_ : ndarray of shape (n_estimators,)
        Each member's cluster.
    validation_scores_ : ndarray of shape (n_estimators,)
        Each member's score on the held-out rows.
    validation_metric_ : str
        The name of that score. Higher is better for "auc", "aucpr" and the ranking metrics, else lower.
    validation_indices_ : ndarray
        The rows of X that were held out.
    member_features_ : ndarray of shape (n_estimators, n_drawn_features)
        The columns that each member drew.
    classes_ : ndarray
        The sorted labels.
    n_classes_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X was a data frame with text column names.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    """

    _family = persistence.CLUSTERED

    def __init__(
        self,
        estimator: XGBClassifier | None = None,
        n_estimators: int = 20,
        n_clusters: int = 5,
        max_samples: float = 1.0,
        max_features: float = 0.8,
        voting: str = "hard",
        *,
        validation_fraction: float = 0.2,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = None,
        device: str | None = "auto",
        verbose: bool | int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.n_clusters = n_clusters
        self.max_samples = max_samples
        self.max_features = max_features
        self.voting = voting
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, (n_rows, n_features), and labels y. Weights count in training and in the scores."""
        template = self._template()
        self._checked_voting()
        if not isinstance(self.verbose, bool | np.bool_ | None):
            check_number("verbose", self.verbose, "[0, inf)", Integral)
        settings = _member_settings(template)
        missing, types = settings.get("missing"), template.feature_types
        dataset = read_dense_dataset(X, y, sample_weight, class_labels, missing=missing, feature_types=types)
        table, weights, classes = dataset.table, dataset.weights, dataset.classes[0]
        settings |= for_classes(settings, len(classes))
        plan = self._plan(settings, dataset.without_weightless_rows())

        with (device := SharedBackend(plan.setup)) as backend:
            members, scores, clusters, chosen = train_clustered(device, plan, self.verbose)
        if len(chosen) < plan.n_clusters:
            warn_caller(
                f"The members' predictions form only {len(chosen)} distinct cluster(s), fewer than "
                f"n_clusters={plan.n_clusters}. Lower it, or lower max_samples or max_features."
            )

        voters = [
            _as_estimator(template, members[index], settings, table, classes, backend.name)
            for index in chosen
        ]
        voters[0]._model.warn_if_too_light()
        self.estimators_, self.chosen_indices_, self.cluster_labels_ = voters, chosen, clusters
        self.validation_scores_, self.validation_metric_ = scores, plan.setup.metrics[-1].name
        held = plan.held_rows
        self.validation_indices_ = held if weights is None else np.flatnonzero(weights)[held]
        self.member_features_ = np.array([member.features for member in members])
        self.classes_, self.n_classes_ = classes, len(classes)
        self._mark_fitted(self._schema_of(table), backend.name)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the votes, or with soft voting its mean probability."""
        return self._vote(X, lambda backend, shares: shares)

    def predict(self, X: Any) -> Array:
        """The label that wins each row's vote."""
        return self._vote(X, lambda backend, shares: labels_of(shares.argmax(axis=1), self.classes_, backend))

    @property
    def feature_importances_(self) -> np.ndarray:
        """The mean of those of the members that vote."""
        self._check_fitted()
        return as_shares(np.sum([voter.feature_importances_ for voter in self.estimators_], axis=0))

    def _view(self) -> ModelView:
        """The trees of one voter after those of another."""
        self._check_fitted()
        trees = Ensemble.joined([voter.ensemble_ for voter in self.estimators_])
        return replace(self.estimators_[0]._view(), learned=trees)

    def _learning_log(self) -> dict[str, Any]:
        pairs = zip(self.chosen_indices_, self.estimators_, strict=True)
        return {f"member {index}": log for index, voter in pairs for log in voter.evals_result_.values()}

    def _template(self) -> XGBClassifier:
        """The estimator, under those of the ensemble's settings that are not left at their defaults."""
        if not isinstance(self.estimator, XGBClassifier | None):
            raise TypeError(
                f"estimator must be a gpuboost.XGBClassifier or None, got {type_name(self.estimator)}."
            )
        template = XGBClassifier() if self.estimator is None else copy.copy(self.estimator)
        aliases = dict(getattr(template, "kwargs", {}))
        moved = {ALIASES[name]: aliases.pop(name) for name in ("seed", "nthread") if name in aliases}
        template.__dict__.update(moved, kwargs=aliases)
        if self.random_state is not None:
            template.random_state = self.random_state
        if self.n_jobs is not None:
            template.n_jobs = self.n_jobs
        if self.device not in (None, "auto"):
            template.device = self.device
        return template

    def _checked_voting(self) -> str:
        if self.voting not in ("hard", "soft"):
            raise ValueError(f"voting must be 'hard' or 'soft', got {self.voting!r}.")
        return self.voting

    def _plan(self, settings: dict[str, Any], dataset: Dataset) -> ClusteredPlan:
        n_members = check_number("n_estimators", self.n_estimators, "[1, inf)", Integral)
        check_tree_count("n_estimators", n_members)
        n_clusters = check_number("n_clusters", self.n_clusters, "[1, inf)", Integral)
        if n_clusters > n_members:
            raise ValueError(f"n_clusters={n_clusters} must not exceed n_estimators={n_members}.")
        fraction = check_number("validation_fraction", self.validation_fraction, "(0, 1)")
        # Setting up all rows also raises now what each member's own set-up would raise later.
        setup = Setup(settings | {"disable_default_eval_metric": 0}, None, Matrix(dataset), is_custom=False)
        seed = read_seed(setup.params.random_state)

        is_held = hold_out(seed, dataset.labels, fraction)
        training_rows, held_rows = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        if len(held_rows) == 0:
            raise ValueError("No row can be held out: y needs a class with two rows of positive weight.")
        if "auc" in settings.get("eval_metric", ()) and np.ptp(dataset.labels[held_rows]) == 0:
            raise ValueError("eval_metric 'auc' needs two held-out classes, but only one class has two rows.")
        return ClusteredPlan(
            setup=setup,
            options=read_options(dict(settings)),
            training_rows=training_rows,
            held_rows=held_rows,
            scores_each_round=bool(settings.get("early_stopping_rounds") or "eval_metric" in settings),
            n_members=n_members,
            n_clusters=n_clusters,
            drawn_shape=(
                _count("max_samples", self.max_samples, len(training_rows)),
                _count("max_features", self.max_features, dataset.n_features),
            ),
            seed=seed,
        )

    def _contributions(self, table: Array, has_pairs: bool) -> Array:
        raise TypeError(
            "ClusteredXGBClassifier has no SHAP values by trees, since a vote among labels or probabilities "
            "is not their sum. Explain each of estimators_, or pass its predict_proba to shap.Explainer."
        )

    def _vote(self, X: Any, finish: Callable[[Backend, Array], Array]) -> Array:
        """`finish` applied to the classes' shares, (n_rows, n_classes), and returned where X is."""
        table = self._read_like_fitted(X)
        is_hard = self._checked_voting() == "hard"
        packed = [pack_trees(voter.ensemble_, table.dtype, voter._rounds(None)) for voter in self.estimators_]
        n_trees = sum(len(trees.roots) for trees in packed)
        with self._template()._prediction_backend(table, n_trees) as backend:
            totals = backend.zeros((len(table), self.n_classes_), np.float64)
            for voter, trees in zip(self.estimators_, packed, strict=True):
                scores = backend.predict(table, trees)
                if is_hard:
                    totals += likeliest_codes(scores)[:, None] == backend.xp.arange(self.n_classes_)
                else:
                    totals += voter._model.objective.class_probabilities(backend, scores)
            return placed_like(finish(backend, totals / len(packed)), table)


def _member_settings(template: XGBClassifier) -> dict[str, Any]:
    """Members are plain trees on their own draws of one binned table, and some parameters cannot be."""
    settings = template._settings()
    refused = {
        "booster": settings.get("booster") == "gblinear",
        "tree_method": settings.get("tree_method") in ("approx", "exact"),
        "objective": callable(template.objective),
        "eval_metric": functions_in(template.eval_metric),
        "callbacks": template.callbacks,
        "validation_fraction": template.validation_fraction,
    } | {name: settings.get(name) for name in _BY_FEATURE_OR_DART}
    for name, is_set in refused.items():
        if is_set:
            raise ValueError(f"ClusteredXGBClassifier does not support this {name} in its estimator.")
    return settings


def _count(name: str, size: Any, n: int) -> int:
    """How many of `n` items a count or a share stands for."""
    if isinstance(size, Integral):
        return check_number(name, size, f"[1, {n}]", Integral)
    # Rounding down would leave the default share of two features with only one.
    return max(1, round(check_number(name, size, "(0, 1]") * n))


def _as_estimator(
    template: XGBClassifier,
    member: Member,
    settings: dict[str, Any],
    table: Table,
    classes: np.ndarray,
    device: str,
) -> XGBClassifier:
    estimator = clone(template).set_params(random_state=member.seed)
    params = estimator.get_xgb_params() | for_classes(settings, len(classes))
    model = BoostedModel(estimator._schema_of(table), member.ensemble, params, attributes=member.attributes)
    estimator._adopt(model, member.log, device)
    estimator.classes_, estimator.n_classes_ = classes, len(classes)
    return estimator
