"""Input that changes after a matrix has read it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import gpuboost as gb
from tests.helpers.batches import Batches
from tests.helpers.support import assert_same_model, make_table


@pytest.mark.parametrize("kind", [gb.DMatrix, gb.QuantileDMatrix])
@pytest.mark.parametrize("container", ["array", "frame", "sparse"])
def test_a_matrix_keeps_the_data_as_it_was(kind, container):
    X, y = make_table(200)
    weights, stored = 1.0 + np.arange(200) % 3, sparse.csr_array(X)
    table = {"array": X, "frame": pd.DataFrame(X, copy=False), "sparse": stored}[container]
    expected, matrix = gb.train({}, kind(table, y, weight=weights), 2), kind(table, y, weight=weights)
    for array in (X, y, weights, stored.data):
        array[:] = array[::-1].copy()
    assert_same_model(gb.train({}, matrix, 2).model.ensemble, expected.model.ensemble)


def as_text(X):
    return pl.DataFrame(np.array(["a", "b", "c"])[np.digitize(X, [-0.5, 0.5])])


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array, as_text])
@pytest.mark.parametrize("change", [np.s_[::-1], np.s_[:, ::-1]], ids=["rows", "columns"])
def test_an_iterator_whose_table_changes_under_the_same_labels_is_refused(container, change):
    X, y = make_table(200)
    batches = Batches([100], container(X), label=y)
    matrix = gb.QuantileDMatrix(batches)
    batches.arrays["data"] = container(X.copy(order="F"))
    booster = gb.train({}, matrix, 1)
    batches.arrays["data"] = container(X[change])
    with pytest.raises(ValueError, match="other rows than on its first pass"):
        booster.predict(matrix)
