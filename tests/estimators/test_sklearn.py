"""The estimators behave as scikit-learn expects."""

from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuboost
from gpuboost import XGBClassifier
from tests.helpers.support import make_table

ESTIMATORS = [
    gpuboost.XGBClassifier(n_estimators=20),
    gpuboost.XGBRegressor(n_estimators=20),
    gpuboost.DecisionTreeClassifier(),
    gpuboost.DecisionTreeRegressor(),
    gpuboost.RandomForestClassifier(10),
    gpuboost.RandomForestRegressor(10),
]


def expected_failures(estimator):
    """Only those that scikit-learn's counterpart has too. Its single trees have none."""
    reason = "weights and repeated rows give other draws, or round tied gains differently"
    is_single_tree = type(estimator).__name__.startswith("DecisionTree")
    return (
        {}
        if is_single_tree
        else {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    )


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_parallel_grid_search_over_a_pipeline():
    X, y = make_table(600, n_classes=2)
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=20))
    search = GridSearchCV(pipeline, {"xgbclassifier__max_depth": [1, 5]}, cv=3, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"xgbclassifier__max_depth": 5}
    assert search.best_score_ > 0.8
