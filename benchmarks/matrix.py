"""The rows of the benchmark."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from benchmarks import real
from benchmarks.datasets import Generated, GeneratedQueries, GeneratedWords
from benchmarks.families.boosting import ESTIMATORS as XGB
from benchmarks.families.cart import ADABOOST, FOREST_SEARCHES, FORESTS, GRADIENT_BOOSTING, TREES
from benchmarks.families.clustered import CLUSTERED
from benchmarks.families.fitted import BOOSTERS, INTERACTIONS, LOADED_ESTIMATORS, SHAP
from benchmarks.families.native import CV, DASK, ITERATED, PAGED, TRAIN
from benchmarks.families.ranking import RANKERS
from benchmarks.quality import QUANTILE
from benchmarks.real import Real
from benchmarks.rows import Row

LARGE = "large-"  # begins the names of rows that run only when asked for


def boost(n_rounds: int, depth: int, **others: Any) -> dict[str, Any]:
    common = {"learning_rate": 0.1, "max_bin": 256, "reg_lambda": 1.0, "min_child_weight": 1.0}
    return {"n_estimators": n_rounds, "max_depth": depth, **common, **others}


def trees(count: int) -> dict[str, Any]:
    """Otherwise scikit-learn's defaults."""
    return {"n_estimators": count}


TWO = "xgboost lightgbm"  # oneDAL takes no missing values or categories
THREE = f"{TWO} onedal"
FOUR = f"{THREE} scikit-learn"
ON_GPUS = f"{TWO} catboost catboost-symmetric py-boost"
FAST_FORESTS = "intelex cuml"

T50K, T100K, T200K, T1M = (Generated(1000 * size, 28) for size in (50, 100, 200, 1000))
VALUES = Generated(100_000, 28, n_classes=0)
BATCH, FRAMES = (Generated(100_000, 28, test_share=2, frame=frame) for frame in (None, "pandas"))
USUAL, DEEP = boost(50, 6), boost(100, 8)
CONSTRAINTS = {
    "monotone_constraints": (1, -1, 0, 0) * 7,
    "interaction_constraints": str([list(range(18)), list(range(10, 28))]),
}
PINBALL = {"objective": "reg:quantileerror", "quantile_alpha": QUANTILE}
LINEAR = {"n_estimators": 30, "booster": "gblinear", "learning_rate": 0.5, "reg_lambda": 1e-4}

MATRIX = {
    # Shapes and kinds of table
    "xgb-500": Row(Generated(500, 10), XGB, boost(100, 6), THREE),
    "xgb-10k": Row(Generated(10_000, 28), XGB, boost(100, 6), FOUR),
    "xgb-100k": Row(T100K, XGB, DEEP, f"{FOUR} py-boost"),
    "xgb-1m": Row(T1M, XGB, DEEP, f"{THREE} py-boost"),
    "xgb-narrow": Row(Generated(3_000_000, 4, test_share=0.05), XGB, boost(15, 6), THREE),
    "xgb-wide": Row(Generated(10_000, 1000), XGB, boost(10, 6), THREE),
    "xgb-regression": Row(VALUES, XGB, boost(100, 6), FOUR),
    "xgb-7-classes": Row(Generated(50_000, 54, 7), XGB, boost(15, 6), THREE),
    "xgb-missing": Row(Generated(100_000, 28, missing=0.7), XGB, USUAL, f"{TWO} scikit-learn"),
    "xgb-few-values": Row(Generated(200_000, 28, is_rounded=True), XGB, USUAL, THREE),
    "xgb-sorted": Row(Generated(200_000, 28, is_sorted=True), XGB, USUAL, THREE),
    "xgb-sparse": Row(GeneratedWords(200_000, 50_000, 50), XGB, boost(20, 6), TWO),
    "xgb-pandas": Row(Generated(200_000, 28, frame="pandas"), XGB, boost(30, 6), THREE),
    "xgb-polars": Row(Generated(200_000, 28, frame="polars"), XGB, boost(30, 6), THREE),
    "xgb-1-thread": Row(T100K, XGB, USUAL, THREE, n_threads=1),
    "xgb-catboost": Row(T100K, XGB, USUAL, "catboost catboost-symmetric"),
    # Features
    "xgb-leaf-wise": Row(T100K, XGB, boost(50, 0, grow_policy="lossguide", max_leaves=63), TWO),
    "xgb-exact": Row(T50K, XGB, boost(10, 6, tree_method="exact"), "xgboost onedal"),
    "xgb-approx": Row(T100K, XGB, boost(10, 6, tree_method="approx"), "xgboost"),
    "xgb-sampling": Row(T200K, XGB, boost(50, 6, subsample=0.7, colsample_bytree=0.7), TWO),
    "xgb-dart": Row(T50K, XGB, boost(40, 6, booster="dart", rate_drop=0.1), TWO),
    "xgb-linear": Row(T100K, XGB, LINEAR, "xgboost"),
    "xgb-quantile": Row(VALUES, XGB, USUAL | PINBALL, TWO, "pinball"),
    "xgb-constraints": Row(T100K, XGB, USUAL | CONSTRAINTS, TWO),
    # It watches and never stops, since stopping at different rounds would be different work.
    "xgb-eval-set": Row(T200K, XGB, boost(50, 6, early_stopping_rounds=10), TWO),
    "xgb-ranking": Row(GeneratedQueries(100_000, 28, 5), RANKERS, boost(30, 6)),
    "native-train": Row(T200K, TRAIN, USUAL),
    "native-cv": Row(T50K, CV, boost(30, 6)),
    "native-iterator": Row(T200K, ITERATED, boost(30, 6)),
    "native-external-memory": Row(T200K, PAGED, USUAL),
    "native-dask": Row(T200K, DASK, boost(30, 6)),
    # Real tables
    "real-flights": Row(Real(real.flights), XGB, boost(50, 8), f"{TWO} scikit-learn"),
    "real-flights-categories": Row(Real(real.flights, has_categories=True), XGB, USUAL, TWO),
    "real-diamonds": Row(Real(real.diamonds), XGB, DEEP, THREE),
    "real-movies": Row(Real(real.movies), XGB, boost(100, 6), TWO),
    "real-fertility": Row(Real(real.fertility), XGB, USUAL, THREE),
    "real-ames-categories": Row(Real(real.ames, has_categories=True), XGB, boost(100, 6), TWO),
    "real-speech": Row(Real(real.speech), XGB, USUAL, THREE),
    "real-digits": Row(Real(real.digits), XGB, boost(100, 6), THREE),
    "real-movielens-ranking": Row(real.movielens, RANKERS, boost(30, 6)),
    "real-cancer-forest": Row(Real(real.cancer), FORESTS, trees(100), metric="error"),
    "real-diamonds-forest": Row(Real(real.diamonds), FORESTS, trees(50), FAST_FORESTS),
    # The other families
    "tree": Row(T200K, TREES, {}, metric="error"),
    "forest": Row(T200K, FORESTS, trees(50), FAST_FORESTS, "error"),
    "forest-7-classes": Row(Generated(50_000, 28, 7), FORESTS, trees(30), FAST_FORESTS, "error"),
    "forest-search": Row(Generated(700, 10), FOREST_SEARCHES, trees(100), metric="error"),
    "adaboost": Row(T200K, ADABOOST, trees(40), metric="error"),
    "gbdt": Row(T200K, GRADIENT_BOOSTING, trees(20)),
    "clustered": Row(T50K, CLUSTERED, boost(20, 6)),
    # After training
    "predict-depth-6": Row(BATCH, BOOSTERS, boost(100, 6), n_predicted=200_000),
    "predict-depth-8": Row(BATCH, BOOSTERS, DEEP, n_predicted=200_000),
    "predict-1-thread": Row(BATCH, BOOSTERS, DEEP, n_threads=1, n_predicted=200_000),
    "predict-one-row": Row(BATCH, BOOSTERS, DEEP, n_predicted=1),
    "predict-16-rows": Row(BATCH, BOOSTERS, DEEP, n_predicted=16),
    "predict-pandas": Row(FRAMES, LOADED_ESTIMATORS, boost(100, 6), n_predicted=200_000),
    "predict-pandas-one-row": Row(FRAMES, LOADED_ESTIMATORS, boost(100, 6), n_predicted=1),
    "predict-forest": Row(BATCH, FORESTS, trees(30), FAST_FORESTS, "error", n_predicted=200_000),
    "predict-forest-one-row": Row(Generated(5000, 28), FORESTS, trees(100), metric="error", n_predicted=1),
    "shap": Row(BATCH, SHAP, DEEP, n_predicted=1000),
    "shap-interactions": Row(BATCH, INTERACTIONS, boost(100, 6), "xgboost", n_predicted=500),
    # For a GPU, or for patience
    f"{LARGE}10m": Row(Generated(10_000_000, 28), XGB, DEEP, ON_GPUS),
    f"{LARGE}wide": Row(Generated(400_000, 2000), XGB, DEEP, ON_GPUS),
    f"{LARGE}7-classes": Row(Generated(500_000, 54, 7), XGB, DEEP, ON_GPUS),
    f"{LARGE}forest": Row(T1M, FORESTS, trees(100), metric="error"),
    f"{LARGE}gbdt": Row(T200K, GRADIENT_BOOSTING, trees(100)),
}


def select(patterns: Sequence[str]) -> list[str]:
    """The names that match, in the order of the patterns. With none, all but the large rows."""
    names = [] if patterns else [name for name in MATRIX if not name.startswith(LARGE)]
    for pattern in patterns:
        if not (matches := [name for name in MATRIX if fnmatchcase(name, pattern)]):
            raise ValueError(f"no row matches {pattern!r}. The rows are: {', '.join(MATRIX)}")
        names += matches
    return list(dict.fromkeys(names))
