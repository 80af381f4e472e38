"""The clustered ensemble beside one XGB model and plain bagging, on scikit-learn's breast cancer set."""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import train_test_split

from gpuboost import ClusteredXGBClassifier, XGBClassifier

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)

single = XGBClassifier(n_estimators=50)
bagging = BaggingClassifier(single, n_estimators=20, max_features=0.8, random_state=0)
clustered = ClusteredXGBClassifier(single, n_estimators=20, n_clusters=5, max_features=0.8, random_state=0)
for name, model in [("One XGB model", single), ("Plain bagging", bagging), ("Clustered", clustered)]:
    print(f"{name}: accuracy {model.fit(X_train, y_train).score(X_test, y_test):.4f}")

for cluster, member in enumerate(clustered.chosen_indices_):
    size, loss = (clustered.cluster_labels_ == cluster).sum(), clustered.validation_scores_[member]
    print(f"Cluster {cluster} has {size} member(s) and keeps number {member}, held-out log loss {loss:.4f}")
