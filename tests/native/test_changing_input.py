"""Input that changes after a matrix has read it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost as gb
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
