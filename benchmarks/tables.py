"""Held-out loss on CSV files as they are, beside peers that get them encoded, as a Markdown table.

python -m benchmarks.tables FOLDER, where FOLDER holds the files that docs/performance.md lists.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import xgboost
from sklearn import ensemble, metrics, tree
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import gpuboost

N_FOLDS = 4
PEERS = {
    "XGB": xgboost,
    "DecisionTree": tree,
    "RandomForest": ensemble,
    "AdaBoost": ensemble,
    "GradientBoosting": ensemble,
    "ClusteredXGB": xgboost,
}


class File(NamedTuple):
    name: str
    has_header: bool
    label: int  # the place of its column
    kind: str
    n_repeats: int

    def folds(self, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return RepeatedKFold(n_splits=N_FOLDS, n_repeats=self.n_repeats, random_state=0).split(y)


FILES = {
    "Titanic": File("titanic_train.csv", True, 1, "Classifier", 5),
    "Adult": File("adult.data", False, 14, "Classifier", 1),
    "Housing": File("housing.csv", True, 8, "Regressor", 1),
}


def _encodings(train: pd.DataFrame, test: pd.DataFrame, is_xgboost: bool) -> Iterator[tuple[str, Any, Any]]:
    text = make_column_selector(dtype_exclude="number")
    for name, encoder in [
        ("ordinal", OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)),
        ("one-hot", OneHotEncoder(handle_unknown="ignore", min_frequency=5, sparse_output=False)),
    ]:
        steps = make_pipeline(
            make_column_transformer((encoder, text), remainder="passthrough"),
            None if is_xgboost else SimpleImputer(strategy="median", add_indicator=True),
        )
        yield name, steps.fit_transform(train), steps.transform(test)
    if is_xgboost:
        types = {name: train[name].astype("category").dtype for name in text(train)}
        seen = {name: test[name].where(test[name].isin(train[name])) for name in types}
        yield "categories", train.astype(types), test.assign(**seen).astype(types)


def _loss(y: np.ndarray, predictions: np.ndarray, kind: str) -> float:
    return (
        100 * np.mean(predictions != y)
        if kind == "Classifier"
        else metrics.root_mean_squared_error(y, predictions)
    )


def _peer_losses(frame: pd.DataFrame, y: np.ndarray, file: File, family: str) -> dict[str, float]:
    """By encoding, the mean loss of the folds."""
    y = np.unique(y, return_inverse=True)[1] if file.kind == "Classifier" else y
    peer = getattr(PEERS[family], family.removeprefix("Clustered") + file.kind)(random_state=0)
    if is_xgboost := PEERS[family] is xgboost:
        peer.set_params(enable_categorical=True, n_jobs=1)
    losses: dict[str, list[float]] = {}
    for train, test in file.folds(y):
        for name, X_train, X_test in _encodings(frame.iloc[train], frame.iloc[test], is_xgboost):
            predictions = peer.fit(X_train, y[train]).predict(X_test)
            losses.setdefault(name, []).append(_loss(y[test], predictions, file.kind))
    return {name: float(np.mean(each)) for name, each in losses.items()}


def _compare(path: Path, file: File, family: str) -> str:
    """The cells of one line."""
    frame = pd.read_csv(path, header=0 if file.has_header else None).rename(columns=str)
    polars = pl.read_csv(path, has_header=file.has_header)
    y = frame.pop(frame.columns[file.label]).to_numpy()
    pairs = [(frame, y), (polars, polars.drop_in_place(polars.columns[file.label]))]
    model = getattr(gpuboost, family + file.kind)(random_state=0, n_jobs=1)

    method = "predict_proba" if file.kind == "Classifier" else "predict"
    by_reader = [getattr(model.fit(*pair), method)(pair[0])[: len(y)] for pair in pairs]
    ours = [
        _loss(y[test], model.fit(frame.iloc[train], y[train]).predict(frame.iloc[test]), file.kind)
        for train, test in file.folds(y)
    ]
    encoding, theirs = min(_peer_losses(frame, y, file, family).items(), key=lambda pair: pair[1])
    digits, noise = 2 if file.kind == "Classifier" else 0, np.std(ours, ddof=1) / N_FOLDS**0.5
    return (
        f"{np.mean(ours):,.{digits}f} ± {noise:,.{digits}f} | {theirs:,.{digits}f}, {encoding} | "
        f"{'Same' if np.array_equal(*by_reader) else 'DIFFERENT'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--families", nargs="+", choices=PEERS, default=PEERS)
    arguments = parser.parse_args()
    print("| File | Family | gpuboost | Peer, best encoding | pandas and Polars |")
    print("|---" * 5 + "|")
    for title, file in FILES.items():
        for family in arguments.families:
            if hasattr(gpuboost, family + file.kind):
                print(
                    f"| {title} | {family} | {_compare(arguments.folder / file.name, file, family)} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
