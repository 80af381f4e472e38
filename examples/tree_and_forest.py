"""One tree against a forest on handwritten digits, each tuned by a grid search."""

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

from gpuboost import DecisionTreeClassifier, RandomForestClassifier

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

searches = [
    (DecisionTreeClassifier(random_state=0), {"criterion": ["gini", "entropy"], "max_depth": [5, 10, None]}),
    (RandomForestClassifier(random_state=0), {"max_features": [4, 8, 16], "min_samples_leaf": [1, 3]}),
]
for model, grid in searches:
    search = GridSearchCV(model, grid).fit(X_train, y_train)
    print(f"{type(model).__name__} {search.best_params_}: accuracy {search.score(X_test, y_test):.3f}")
