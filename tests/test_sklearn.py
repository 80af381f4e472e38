"""The estimators behave as scikit-learn expects."""

from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import XGBClassifier, XGBRegressor
from tests.support import make_table

# scikit-learn's gradient boosting fails this check too.
TIES = {"check_sample_weight_equivalence_on_dense_data": "weights and repeats round tied gains differently"}


@parametrize_with_checks(
    [XGBClassifier(n_estimators=20), XGBRegressor(n_estimators=20)], expected_failed_checks=lambda _: TIES
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_parallel_grid_search_over_a_pipeline():
    X, y = make_table(600, n_classes=2)
    pipeline = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=20))
    search = GridSearchCV(pipeline, {"xgbclassifier__max_depth": [1, 5]}, cv=3, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"xgbclassifier__max_depth": 5}
    assert search.best_score_ > 0.8
