"""One stump against AdaBoost, on two classes and two features of scikit-learn's wine set."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from gpuboost import AdaBoostClassifier, DecisionTreeClassifier

wine = load_wine()
features = [wine.feature_names.index(name) for name in ("alcohol", "od280/od315_of_diluted_wines")]
X, y = wine.data[wine.target > 0][:, features], wine.target[wine.target > 0]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, stratify=y, random_state=0)

stump = DecisionTreeClassifier(criterion="entropy", max_depth=1, random_state=0)
boosted = AdaBoostClassifier(stump, n_estimators=500, learning_rate=0.1)
for name, model in [("One stump", stump), ("AdaBoost", boosted)]:
    model.fit(X_train, y_train)
    in_training, held_out = model.score(X_train, y_train), model.score(X_test, y_test)
    print(f"{name}: accuracy {in_training:.3f} in training, {held_out:.3f} held out")
