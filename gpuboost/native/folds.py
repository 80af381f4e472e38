"""Dividing rows into folds. With the same seed, they are XGBoost's folds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from gpuboost.backends.arrays import to_host
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import read_indices
from gpuboost.training.params import check_number

Fold = tuple[np.ndarray, np.ndarray]  # the training rows and the test rows


def make_folds(
    dataset: Dataset, folds: Any, nfold: int, stratified: bool, groups: Any, seed: int | None
) -> list[Fold]:
    """A `seed` of None means no shuffling. Rows are in ascending order, unless they were given."""
    n_rows, starts = len(dataset), dataset.group_starts
    if groups is not None:
        groups = np.asarray(to_host(groups))
        if groups.shape != (n_rows,):
            raise ValueError(f"groups has shape {groups.shape}, but dtrain has {n_rows} rows.")
    elif starts is not None:
        groups = np.arange(len(starts) - 1).repeat(np.diff(starts))

    if folds is None:
        units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
        nfold = check_number("nfold", nfold, f"[2, {units.max() + 1}]", Integral)
        if not stratified:
            return _even_folds(units, nfold, seed)
        splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
        folds = splitter(nfold, shuffle=seed is not None, random_state=seed)
    if hasattr(folds, "split"):
        folds = folds.split(
            np.empty((n_rows, 1)), dataset.labels, **({} if groups is None else {"groups": groups})
        )
    splits = [
        (
            read_indices(training, n_rows, "A fold's training rows"),
            read_indices(test, n_rows, "A fold's test rows"),
        )
        for training, test in folds
    ]
    if not splits:
        raise ValueError("folds is empty. A generator of folds can be used only once.")
    return splits if starts is None else [(np.sort(training), np.sort(test)) for training, test in splits]


def _even_folds(units: np.ndarray, nfold: int, seed: int | None) -> list[Fold]:
    """`units` numbers each row's group from 0. All folds get as many groups."""
    n_units = units.max() + 1
    order = np.arange(n_units) if seed is None else np.random.RandomState(seed).permutation(n_units)
    fold_of_unit = np.empty(n_units, np.intp)
    for fold, members in enumerate(np.array_split(order, nfold)):
        fold_of_unit[members] = fold
    fold_of_row = fold_of_unit[units]
    return [
        (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)) for fold in range(nfold)
    ]
