"""XGBoost's native interface: choose the number of rounds by cross-validation, then train."""

from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import gpuboost as xgb

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
dtrain, dtest = xgb.DMatrix(X_train, y_train), xgb.DMatrix(X_test, y_test)
params = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 3, "subsample": 0.8}

# Early stopping ends the table at the best round.
result = xgb.cv(params, dtrain, 500, nfold=5, stratified=True, early_stopping_rounds=20, return_folds=True)
n_rounds = len(result.scores["test-logloss-mean"])
print(f"{n_rounds} rounds; out-of-fold AUC: {roc_auc_score(y_train, result.predictions):.4f}")

booster = xgb.train(params, dtrain, n_rounds, evals=[(dtrain, "train"), (dtest, "test")], verbose_eval=25)
print(f"Test AUC: {roc_auc_score(y_test, booster.predict(dtest)):.4f}")
