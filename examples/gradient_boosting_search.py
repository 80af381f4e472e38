"""Gradient boosting with a grid search, on scikit-learn's breast cancer set."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split

from gpuboost import GradientBoostingClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

model = GradientBoostingClassifier(n_estimators=40, subsample=0.8, max_features="sqrt", random_state=0)
grid = {"learning_rate": [0.1, 0.3], "max_depth": [1, 3]}
search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=3).fit(X_train, y_train)

print(f"Best parameters: {search.best_params_}, cross-validated log loss {-search.best_score_:.4f}")
print(f"Held-out accuracy {search.best_estimator_.score(X_test, y_test):.4f}")
