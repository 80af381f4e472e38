"""Input that has given users of other tree libraries a wrong model, tried on every family."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from scipy import sparse

import gpuboost
from gpuboost.backends.memory import free_host_bytes
from tests.helpers.families import (
    CART_FAMILIES,
    assert_same_fit,
    classifier,
    every_family,
    every_regressor,
    regressor,
)
from tests.helpers.support import make_table

X, Y = make_table(240, 4, n_classes=2)
CITIES = np.array(["Lima", "Oslo", "Pune"])[np.arange(240) % 3]
FRAME = pd.DataFrame({"x": X[:, 0], "city": CITIES, "z": X[:, 1]})


@every_family
def test_categories_are_matched_by_value(device, family):
    import polars as pl  # not above, so that the other tests run on a GPU host

    model = classifier(family).fit(FRAME, CITIES == "Pune")
    expected = model.predict_proba(FRAME)
    assert model.categories_[1].tolist() == ["Lima", "Oslo", "Pune"]
    assert model.score(FRAME, CITIES == "Pune") == 1
    for batch in (FRAME[2::3], FRAME[2::3].astype({"city": "category"}), pl.from_pandas(FRAME[2::3])):
        np.testing.assert_array_equal(model.predict_proba(batch), expected[2::3])
    unseen, missing = (model.predict_proba(FRAME.assign(city=value)) for value in ("Bern", None))
    np.testing.assert_array_equal(unseen, missing)


@every_family
def test_pandas_and_polars_read_a_csv_file_alike(family):
    import polars as pl

    lines = [
        f"{x:.3f}, {i % 7},{city if i % 11 else ''},,{y}"
        for i, (x, city, y) in enumerate(zip(X[:, 0], CITIES, Y, strict=True))
    ]
    lines.insert(100, "")
    text = "x,padded,city,nothing,y\n" + "\n".join(lines) + "\n\n"
    first, second = pd.read_csv(io.StringIO(text)), pl.read_csv(io.StringIO(text))
    pairs = [(first.drop(columns="y"), first["y"]), (second.drop("y"), second["y"])]
    models = [classifier(family).fit(*pair) for pair in pairs]
    assert_same_fit(*models)
    assert [list(model.categories_) for model in models] == [[2], [2]]
    assert len({model.score(*pair) for model in models for pair in pairs}) == 1


def test_blank_lines_leave_an_eval_set_with_their_weights():
    import polars as pl

    frame, y = pl.DataFrame({"x": [1, None, 2, None]}), pl.Series([1, None, 2, 4])
    model = regressor("XGB", n_estimators=1, learning_rate=0, base_score=0, eval_metric="mae")
    model.fit(frame, y, eval_set=[(frame[:], y)], sample_weight_eval_set=[[1, 9, 1, 2]], verbose=False)
    assert model.evals_result()["validation_0"]["mae"] == [2.75]


LETTERS = pd.DataFrame({"letter": np.array(list("abcdef"))[np.arange(1200) % 6]})
IS_EVEN = LETTERS["letter"].isin(["b", "d", "f"]).to_numpy()


@pytest.mark.parametrize("family", CART_FAMILIES)
def test_one_cut_parts_any_set_of_common_categories(device, family):
    params = {} if family == "AdaBoost" else {"max_depth": 1}
    model = classifier(family, **params).fit(LETTERS, IS_EVEN)
    assert "".join(model.categories_[0]) == "acebdf"
    assert model.score(LETTERS, IS_EVEN) == 1

    y, is_kept = np.where(np.arange(1200) < 900, IS_EVEN, -99.0), np.arange(1200) < 900
    weighted = regressor(family).fit(LETTERS, y, sample_weight=is_kept)
    assert_same_fit(weighted, regressor(family).fit(LETTERS[is_kept], y[is_kept]))
    assert set(weighted.categories_[0][:3]) == set("ace")


@pytest.mark.parametrize(
    ("frame", "y", "params"),
    [
        (LETTERS[:500], IS_EVEN[:500], {}),
        (LETTERS.astype(pd.CategoricalDtype(list("abcdef"), ordered=True)), IS_EVEN, {}),
        (LETTERS, IS_EVEN, {"monotonic_cst": [1]}),
        (LETTERS, np.arange(1200) % 3, {}),
    ],
    ids=["rare", "ordered", "constrained", "three classes"],
)
def test_categories_that_keep_their_order(frame, y, params):
    assert "".join(classifier("DecisionTree", **params).fit(frame, y).categories_[0]) == "abcdef"


@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 1}, {"tree_method": "approx"}], ids=str)
def test_an_eval_set_s_categories_are_matched_by_value(device, params):
    y, valid = (CITIES == "Pune") + X[:, 0], FRAME[CITIES != "Lima"].replace("Oslo", "Bern")
    watched, log = gpuboost.DMatrix(valid, y[valid.index]), {}
    options = {"evals": [(watched, "valid")], "evals_result": log, "verbose_eval": False}
    booster = gpuboost.train(params | {"max_depth": 3}, gpuboost.DMatrix(FRAME, y), 2, **options)
    predictions = booster.inplace_predict(valid.replace("Bern", None))
    np.testing.assert_array_equal(booster.predict(watched), predictions)
    assert log["valid"]["rmse"][-1] == pytest.approx(np.sqrt(np.mean((predictions - y[valid.index]) ** 2)))


@pytest.mark.parametrize("family", ["XGB", "XGBRF", "ClusteredXGB"])
def test_weights_that_block_every_split_are_named(family):
    model = gpuboost.XGBRFClassifier(n_estimators=2) if family == "XGBRF" else classifier(family)
    with pytest.warns(UserWarning, match="min_child_weight=1"):
        model.fit(X, Y, sample_weight=np.full(240, 1 / 240))


@every_regressor
def test_times_are_no_target(family):
    with pytest.raises(ValueError, match=r"y holds times .* seconds or days"):
        regressor(family).fit(X, pd.to_timedelta(Y, "D"))


@every_family
def test_columns_are_matched_by_name(family):
    model = classifier(family).fit(FRAME, Y)
    np.testing.assert_array_equal(model.predict_proba(FRAME.iloc[:, ::-1]), model.predict_proba(FRAME))
    for frame, message in [
        (FRAME.drop(columns="z"), r"missing: \['z'\]"),
        (FRAME.assign(w=1), r"unseen: \['w'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(frame)


@every_family
def test_rows_of_weight_zero_are_as_if_deleted(device, family):
    frame = FRAME.assign(city=np.where(np.arange(240) % 2, "Nuuk", CITIES))
    y = (CITIES == "Oslo") ^ (X[:, 0] > 1)
    weighted, without = (
        classifier(family).fit(frame, y, sample_weight=[1, 0] * 120),
        classifier(family).fit(frame[::2], y[::2]),
    )
    assert_same_fit(weighted, without)
    np.testing.assert_array_equal(weighted.predict_proba(frame), without.predict_proba(frame))


@every_family
def test_sparse_gives_the_model_of_dense(device, family):
    dense = np.where(abs(X) < 0.8, 0, X)
    rows = sparse.csr_array(dense)
    every_cell = (dense[:, ::-1].ravel(), np.tile([3, 2, 1, 0], 240), np.arange(0, 961, 4))
    expected = classifier(family).fit(dense, Y)
    for matrix in [sparse.csr_matrix(every_cell), *([rows, rows.tocsc()] if device == "cpu" else [])]:
        model = classifier(family).fit(matrix, Y)
        assert_same_fit(model, expected)
        np.testing.assert_array_equal(model.predict_proba(matrix), expected.predict_proba(dense))


@every_family
@pytest.mark.parametrize(
    "first", [20180130, 2**60, np.datetime64("2018-01-30", "ns")], ids=["date", "id", "ns"]
)
def test_neighbouring_integers_are_parted(device, family, first):
    column = (first + Y)[:, None]
    model = classifier(family).fit(column, Y)
    assert model.score(column, Y) == 1
    assert bool(model.origins_) == (str(first) != "20180130")


@every_family
def test_extreme_values(device, family):
    x, y = np.tile([0, 1, np.inf, np.nan, np.nan], 20)[:, None], np.tile([0, 0, 0, 1, 1], 20)
    params = {"n_estimators": 10} if family == "GradientBoosting" else {}
    assert pickle.loads(pickle.dumps(classifier(family, **params).fit(x, y))).score(x, y) == 1


@every_family
def test_types_and_layouts(device, family):
    whole = np.rint(X * 4)
    whole[::9, 0], whole[:, 1] = np.nan, whole[:, 1] > 0
    frame = pd.DataFrame(whole).astype({0: "Int64", 1: bool, 2: "float16"})
    frame[3] = pd.to_datetime(frame[3], unit="s")
    strided = np.asfortranarray(whole.repeat(2, axis=0))[::2]
    strided.flags.writeable = False
    expected = classifier(family).fit(whole, Y)
    for given in (frame, strided):
        model = classifier(family).fit(given, Y)
        assert_same_fit(model, expected)
        np.testing.assert_array_equal(model.predict_proba(given), expected.predict_proba(whole))


@every_family
@pytest.mark.parametrize("labels", [[0, 1, 3], [-1, 1], ["b", "a"], [True, False]], ids=str)
def test_labels_come_back_as_they_were(family, labels):
    import polars as pl

    x = np.arange(120)[:, None] % len(labels)
    y = np.array(labels)[x[:, 0]]
    assert classifier(family).fit(x, pl.Series(y)).predict(x).tolist() == y.tolist()


@every_regressor
def test_a_constant_target_gives_single_leaves(device, family):
    model = regressor(family).fit(X, np.full(240, 0.1), sample_weight=np.linspace(0.3, 7, 240))
    assert len(model.ensemble_.left) == model.ensemble_.n_trees
    np.testing.assert_allclose(model.predict(X), 0.1, rtol=1e-7)


@every_regressor
def test_the_scale_of_the_target_does_not_matter(device, family):
    y = make_table(240, 4)[1]
    scaled, plain = (regressor(family).fit(X, y * scale).predict(X) / scale for scale in (2.0**40, 1))
    np.testing.assert_allclose(scaled, plain, atol=1e-5)


@every_family
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.linspace(0, 1, 3000), "y is continuous"),
        (np.arange(3000) * 100.0, "y has 3,000 classes; the limit is 2,048. .* use a regressor"),
        (np.random.default_rng(0).integers(0, 2000, 3000) * 100, "y looks continuous.* Use a regressor"),
    ],
    ids=["fractions", "too many", "prices"],
)
def test_a_classifier_refuses_a_quantity(family, y, message):
    with pytest.raises(ValueError, match=message):
        classifier(family).fit(np.zeros((3000, 1)), y)


@every_family
def test_a_column_of_ids_does_no_harm(family):
    x, y = make_table(66000, 1, n_classes=2)
    frame = pd.DataFrame({"x": x[:, 0], "id": [f"u{i}" for i in range(len(x))]})
    with pytest.warns(UserWarning, match="Column 'id' of X has 66,000 categories") as caught:
        model = classifier(family).fit(frame, y)
    assert caught[0].filename == __file__
    assert model.score(frame[:1000], y[:1000]) > 0.7


@every_family
def test_threads_predict_at_once(family):
    model = classifier(family).fit(FRAME, Y)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda first: model.predict_proba(FRAME[first:]), range(16)))
    for first, probabilities in enumerate(found):
        np.testing.assert_array_equal(probabilities, model.predict_proba(FRAME)[first:])


@every_family
def test_a_quiet_fit_prints_nothing(family, capfd):
    classifier(family).fit(FRAME, Y).predict(FRAME)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("family", "shown"),
    [
        ("XGB", "logloss=0."),
        ("RandomForest", "3/3"),
        ("AdaBoost", "error=0."),
        ("GradientBoosting", "loss="),
        ("ClusteredXGB", "logloss=0."),
    ],
)
def test_the_progress_bar_shows_the_metric_and_the_time_left(family, shown, capfd):
    if family == "XGB":
        classifier(family).fit(X, Y, eval_set=[(X, Y)], verbose=True)
    else:
        classifier(family, verbose=1).fit(X, Y)
    last = capfd.readouterr().err.split("\r")[-1]
    assert "100%" in last
    assert "<00:00" in last
    assert shown in last


@pytest.mark.parametrize("family", CART_FAMILIES)  # test_quality.py has XGB
@pytest.mark.parametrize("case", ["three huge labels", "five huge weights"])
@pytest.mark.parametrize(
    ("n_rows", "n_repeats"), [(200, 20), (2000, 6), pytest.param(200_000, 5, marks=pytest.mark.slow)]
)
def test_a_few_huge_rows_harm_the_others_no_more_than_in_scikit_learn(
    hardware, family, case, n_rows, n_repeats
):
    errors = np.zeros((n_repeats, 2))
    for seed in range(n_repeats):
        X, y = make_table(n_rows + 1000, 3, seed=seed)
        labels, weights, model = y[:n_rows].copy(), np.ones(n_rows), regressor(family)
        if case == "three huge labels":
            labels[:3] = 1e6
        else:
            weights[:5] = 1e7
        name = type(model).__name__
        peer = getattr(sklearn.tree if family == "DecisionTree" else sklearn.ensemble, name)()
        peer.set_params(
            **{
                key: value
                for key, value in model.get_params().items()
                if key in ("n_estimators", "max_depth", "random_state")
            }
        )
        for index, each in enumerate([model, peer]):
            predictions = each.fit(X[:n_rows], labels, sample_weight=weights).predict(X[n_rows:])
            errors[seed, index] = np.median(abs(predictions - y[n_rows:]))
    assert np.exp(np.log(errors[:, 0] / errors[:, 1]).mean()) < 1.3


@pytest.mark.slow
@every_family
def test_a_value_in_twenty_of_a_million_rows_is_used(hardware, family):
    X = np.random.default_rng(0).standard_normal((1_000_000, 2), np.float32)
    X[:, 1] = np.arange(1_000_000) % 50_000 == 123
    params = {"estimator": classifier("XGB", min_child_weight=0)} if family == "ClusteredXGB" else {}
    model = classifier(family, **({"min_child_weight": 0} if family == "XGB" else params)).fit(X, X[:, 1])
    ordinary, rare = model.predict_proba([[0, 0], [0, 1]])[:, 1]
    assert rare > 2 * ordinary


@pytest.mark.parametrize("family", ["XGB", "DecisionTree", "RandomForest", "GradientBoosting"])
def test_a_depth_of_1000_costs_only_what_the_rows_can_fill(device, family):
    assert_same_fit(*(classifier(family, max_depth=depth).fit(X, Y) for depth in (1000, 240)))


@pytest.mark.slow
@pytest.mark.xdist_group("gigabytes")
def test_more_than_two_to_the_31_cells(hardware):
    if free_host_bytes() < 12 * 2**30:
        pytest.skip("needs 12 GiB")
    X = np.zeros((2**23, 257), np.float32, order="F")  # takes no memory until it is written to
    X[:, -1] = y = np.arange(len(X)) % 3 == 0
    for family in ("XGB", "GradientBoosting"):
        model = classifier(family, n_estimators=1, max_depth=1, learning_rate=1).fit(X, y)
        assert model.ensemble_.feature[0] == 256
        np.testing.assert_array_equal(model.predict(X), y)
