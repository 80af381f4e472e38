"""Keep the features that a model gains most from, and fit again on those alone."""

from sklearn.datasets import load_breast_cancer
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from gpuboost import XGBClassifier

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

model = XGBClassifier(max_depth=3, importance_type="total_gain").fit(X_train, y_train)
print(f"All {X.shape[1]} features: test AUC {roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]):.4f}")

for n_features in (10, 5):
    selector = SelectFromModel(model, prefit=True, max_features=n_features, threshold=0)
    kept = X.columns[selector.get_support()]
    smaller = XGBClassifier(max_depth=3).fit(X_train[kept], y_train)
    score = roc_auc_score(y_test, smaller.predict_proba(X_test[kept])[:, 1])
    print(f"Top {n_features} features: test AUC {score:.4f} with {', '.join(kept)}")
