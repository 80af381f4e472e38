"""XGBoost's model files, in both directions."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

import gpuboost
from gpuboost.io.xgboost import ubjson
from tests.helpers.families import classifier, regressor
from tests.helpers.interchange import (
    CASES,
    CLASSES,
    OF_XGBOOST,
    X,
    Y,
    around_thresholds,
    assert_close,
    by_treelite,
    trained,
)
from tests.helpers.saved import assert_same, fitted, frame, outputs_of, values_of
from tests.helpers.support import assert_same_model

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore:.*WARNING.*deprecated"),
]
both_forms = pytest.mark.parametrize("form", ["json", "ubj"])


def assert_predict_alike(ours, theirs, table, **options):
    matrices = gpuboost.DMatrix(table), xgboost.DMatrix(table, enable_categorical=True)
    for is_raw in (False, True):
        assert_close(
            ours.predict(matrices[0], is_raw, **options),
            theirs.predict(matrices[1], output_margin=is_raw, **options),
        )


def in_xgboost(booster, form="ubj"):
    return xgboost.Booster({"nthread": 1}, model_file=booster.save_raw(form))


@pytest.mark.parametrize("case", OF_XGBOOST)
def test_what_xgboost_wrote_predicts_as_it_does(case):
    theirs = trained(xgboost, case)
    ours, from_text = (gpuboost.Booster(model_file=theirs.save_raw(form)) for form in ("ubj", "json"))
    assert_same(ours, from_text)
    assert ours.num_boosted_rounds() == 3
    assert_predict_alike(ours, theirs, table := around_thresholds(ours.model.learned))
    assert_predict_alike(ours, theirs, sparse.csr_matrix(np.nan_to_num(X) * (X > -0.5)))
    assert_predict_alike(ours, in_xgboost(ours), table)
    if "linear" not in case:
        assert_predict_alike(ours, theirs, X, iteration_range=(1, 2))


@pytest.mark.parametrize("case", ["squared", "parallel", "lossguide"])
def test_leaves_and_shap_values_of_an_imported_model_are_xgboosts(case, device):
    theirs = trained(xgboost, case)
    ours = gpuboost.Booster(model_file=theirs)
    for kind in ("pred_leaf", "pred_contribs", "pred_interactions"):
        expected = theirs.predict(xgboost.DMatrix(X[:20]), **{kind: True})
        assert_close(ours.predict(gpuboost.DMatrix(X[:20]), **{kind: True}), expected)


@pytest.mark.parametrize("case", CASES)
def test_xgboost_and_treelite_predict_as_we_do_and_nothing_is_lost(case, tmp_path):
    ours = trained(gpuboost, case)
    ours.set_attr(note='é "\\\n')
    table = around_thresholds(ours.model.learned, np.float32)
    for path in (tmp_path / "model.json", tmp_path / "model.ubj"):
        ours.save_model(path)
        theirs = xgboost.Booster({"nthread": 1}, model_file=path)
        assert theirs.attr("note") == ours.attr("note")
        assert_predict_alike(ours, theirs, table)
        if "linear" not in case:
            assert_close(ours.inplace_predict(table, predict_type="margin"), by_treelite(path, table))
        for source in (path, theirs):
            assert_same(gpuboost.Booster({"nthread": 1}, model_file=source), ours)
    json.loads((tmp_path / "model.json").read_bytes())


@pytest.mark.parametrize("n_rounds", [0, 3])
@pytest.mark.parametrize("case", ["targets", "labels", "softprob", "parallel", "quantiles", "dart"])
def test_several_outputs_have_the_one_base_score_that_older_readers_know(case, n_rounds):
    ours = trained(gpuboost, case, n_rounds)
    sizes = json.loads(ours.save_raw("json"))["learner"]["learner_model_param"]
    assert np.isfinite(float(sizes["base_score"]))
    assert_predict_alike(ours, in_xgboost(ours), X)
    assert_same(gpuboost.Booster({"nthread": 1}, model_file=ours.save_raw()), ours)


def test_a_small_target_keeps_its_precision_beside_a_large_one():
    ours = gpuboost.train({}, gpuboost.DMatrix(X, np.c_[Y + 1e7, Y / 100]), 3)
    assert_predict_alike(ours, in_xgboost(ours), X)


def test_xgboost_explains_and_slices_our_model_as_we_do():
    ours = trained(gpuboost, "parallel")
    theirs = in_xgboost(ours)
    assert_predict_alike(ours[:2], theirs[:2], X)
    for kind in ("pred_leaf", "pred_contribs"):
        expected = ours.predict(gpuboost.DMatrix(X), **{kind: True})
        assert_close(expected, theirs.predict(xgboost.DMatrix(X), **{kind: True}))


@pytest.mark.parametrize("case", ["squared", "parallel", "poisson", "dart", "linear", "vectors"])
def test_training_goes_on_from_xgboosts_model(case, tmp_path):
    (theirs := trained(xgboost, case)).save_model(tmp_path / "start.json")
    matrix, log = gpuboost.DMatrix(X, OF_XGBOOST[case][1]), {}
    ours = gpuboost.train(
        {}, matrix, 2, [(matrix, "all")], evals_result=log, verbose_eval=0, xgb_model=tmp_path / "start.json"
    )
    (scores,) = log["all"].values()
    assert scores[1] < scores[0] < float(theirs.eval(xgboost.DMatrix(X, OF_XGBOOST[case][1])).split(":")[1])
    assert ours.num_boosted_rounds() == 5
    assert_predict_alike(ours, in_xgboost(ours), X)


def test_rounds_that_xgboost_added_to_our_file_count():
    theirs = xgboost.train(
        {"nthread": 1}, xgboost.DMatrix(X, Y), 2, xgb_model=trained(gpuboost, "squared").save_raw()
    )
    assert theirs.attr("gpuboost")
    ours = gpuboost.Booster(model_file=theirs)
    assert (ours.num_boosted_rounds(), ours.attributes()) == (5, {})
    assert_predict_alike(ours, theirs, X)


CATEGORIES = frame(300)[["size", "城市", "grade"]].astype({"城市": "category"})
OF_CATEGORIES = values_of(frame(300))


@both_forms
@pytest.mark.parametrize("library", [gpuboost, xgboost])
def test_categories_are_matched_by_value_in_both_directions(library, form):
    first = library.train(
        {"nthread": 1}, library.DMatrix(CATEGORIES, OF_CATEGORIES, enable_categorical=True), 4
    )
    second = (xgboost if library is gpuboost else gpuboost).Booster(model_file=first.save_raw(form))
    ours, theirs = (first, second) if library is gpuboost else (second, first)
    assert ours.model.learned.categories is not None
    assert (ours.feature_names, ours.feature_types) == (theirs.feature_names, theirs.feature_types)
    part = CATEGORIES[CATEGORIES["城市"].isin(["Oslo", "北京"])].copy()
    part["城市"] = part["城市"].cat.remove_unused_categories().mask(part["size"] > 4)
    for table in (CATEGORIES, part):
        assert_predict_alike(ours, theirs, table)


def test_treelite_takes_our_categories_as_codes(tmp_path):
    model = regressor("XGB").fit(CATEGORIES, OF_CATEGORIES)
    model.save_model(tmp_path / "model.json", categories="codes")
    codes = CATEGORIES.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    assert_close(model.predict(CATEGORIES), by_treelite(tmp_path / "model.json", codes.to_numpy(np.float32)))


@pytest.mark.parametrize("library", [gpuboost, xgboost])
def test_categories_in_an_array_agree_also_where_they_are_unseen(library):
    random, types = np.random.default_rng(0), ["c", "c"]
    table = random.choice([1, 4, 5, 9, 40, np.nan], (400, 2))
    y = random.normal(size=(41, 2))[np.nan_to_num(table).astype(int), [0, 1]].sum(axis=1)
    first = library.train(
        {"nthread": 1}, library.DMatrix(table, y, feature_types=types, enable_categorical=True), 4
    )
    second = (xgboost if library is gpuboost else gpuboost).Booster(model_file=first.save_raw())
    ours, theirs = (first, second) if library is gpuboost else (second, first)
    table = np.vstack([table, random.choice([0, 1, 2, 9, 41, 254, 5000], (200, 2))])
    assert_close(ours.inplace_predict(table), theirs.inplace_predict(table))
    assert_close(ours.predict(gpuboost.DMatrix(table, feature_types=types)), theirs.inplace_predict(table))


def as_of_version_2(booster):
    """The same model in the layout of XGBoost 2."""
    document = json.loads(booster.save_raw("json"))
    learner, document["version"] = document["learner"], [2, 1, 0]
    learner["learner_model_param"]["base_score"] = learner["learner_model_param"]["base_score"].strip("[]")
    model = learner["gradient_booster"]["model"]
    del model["cats"]
    if weights := model.pop("weight_drop", None):
        learner["gradient_booster"] = {
            "name": "dart",
            "gbtree": learner["gradient_booster"],
            "weight_drop": weights,
        }
    return json.dumps(document).encode()


def test_a_file_without_the_values_of_categories_takes_a_frames_codes():
    matrix = xgboost.DMatrix(CATEGORIES, OF_CATEGORIES, enable_categorical=True)
    theirs = xgboost.train({"nthread": 1, "rate_drop": 0.5}, matrix, 4)
    ours, part = gpuboost.Booster(model_file=as_of_version_2(theirs)), CATEGORIES[CATEGORIES["grade"] == 30]
    assert_predict_alike(ours, theirs, part)
    assert_close(ours.inplace_predict(part), theirs.inplace_predict(part))
    with pytest.raises(ValueError, match="has only the codes"):
        ours.inplace_predict(part.astype({"城市": str}))

    longer = gpuboost.train({}, gpuboost.DMatrix(CATEGORIES, OF_CATEGORIES), 2, xgb_model=ours)
    assert longer[4:].model.learned.categories is not None
    assert_predict_alike(longer, in_xgboost(longer), CATEGORIES)


def test_nodes_in_any_order_are_read():
    document = json.loads(trained(xgboost, "squared").save_raw("json"))
    expected = gpuboost.Booster(model_file=json.dumps(document).encode())
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        n_nodes = len(tree["parents"])
        order = np.append(0, 1 + np.random.default_rng(0).permutation(n_nodes - 1))
        for name, values in tree.items():
            if isinstance(values, list) and len(values) == n_nodes:
                values = np.array(values)[order]
                tree[name] = (
                    np.append(order.argsort(), -1)[values] if "children" in name else values
                ).tolist()
    assert_same(gpuboost.Booster(model_file=json.dumps(document).encode()), expected)


@both_forms
def test_extreme_values_are_fitted_exactly_after_loading(form):
    x, y = np.array([[0], [1], [np.inf], [np.nan], [np.nan]]), [0, 0, 0, 1, 1]
    ours = classifier("XGB", min_child_weight=0).fit(x, y).get_booster()
    assert (gpuboost.Booster(model_file=ours.save_raw(form)).inplace_predict(x) > 0.5).tolist() == y
    x[2] = np.finfo(np.float32).max  # XGBoost takes no infinity
    assert (in_xgboost(ours, form).inplace_predict(x) > 0.5).tolist() == y


def test_a_sparse_table_without_missing_values_means_the_same_in_xgboost():
    table = sparse.csr_matrix(np.nan_to_num(X) * (abs(X) > 0.5))
    ours = gpuboost.train({}, gpuboost.DMatrix(table, Y), 3)
    assert_predict_alike(ours, in_xgboost(ours), table)


_DAYS = 20180130 + (Y > 0)


@pytest.mark.parametrize(
    ("table", "params", "message"),
    [
        (
            pd.DataFrame({"day": _DAYS + 1}),
            {},
            "splits on column.*'day' are finer than that",
        ),
        (pd.DataFrame({"id": _DAYS + 2**60}), {}, "'id', which are too long"),
        (
            pd.DataFrame({"at": (_DAYS // 1000 + (Y > 0)).astype("M8[D]").astype("M8[s]")}),
            {},
            "'at' as seconds",
        ),
        (pd.DataFrame({"c": pd.Categorical((Y > 0) + 0.5)}), {}, "'c' as codes"),
        (sparse.csr_matrix(np.where(Y > 0, np.nan, Y < -1)[:, None]), {}, "reads an absent entry"),
        (X, {"missing": -1}, "do not hold missing=-1"),
    ],
)
def test_what_xgboost_would_read_differently_is_said(table, params, message):
    ours = regressor("XGB", **params).fit(table, Y > 0).get_booster()
    with pytest.warns(UserWarning, match=message):
        contents = ours.save_raw()
    assert_same(gpuboost.Booster(model_file=contents).inplace_predict(table), ours.inplace_predict(table))
    assert xgboost.Booster(model_file=contents).num_boosted_rounds() == 3


def test_a_leaf_beyond_float32_is_refused():
    ours = trained(gpuboost, "squared")
    ours.model.learned.value[-1] = 1e39
    with pytest.raises(ValueError, match="beyond its range"):
        ours.save_raw()


@pytest.mark.parametrize("kind", ["XGBClassifier", "stopped_early", "ranker", "xgb_forest", "dart", "linear"])
def test_an_estimator_loses_nothing(kind, tmp_path):
    model = fitted(kind)
    with warnings.catch_warnings(action="ignore"):
        model.save_model(tmp_path / "model.json")
    (loaded := type(model)()).load_model(tmp_path / "model.json")
    assert_same(outputs_of(loaded), outputs_of(model))
    for name in (
        "classes_",
        "evals_result_",
        "best_iteration",
        "categories_",
        "origins_",
        "max_depth",
        "booster",
    ):
        assert_same(getattr(loaded, name, None), getattr(model, name, None), name)


@pytest.mark.parametrize("name", ["XGBClassifier", "XGBRegressor"])
@pytest.mark.parametrize("libraries", [(gpuboost, xgboost), (xgboost, gpuboost)])
def test_estimators_load_each_others_files_and_stop_at_the_best_round(name, libraries, tmp_path):
    first = getattr(libraries[0], name)(early_stopping_rounds=2, learning_rate=1, n_jobs=1)
    first.fit(X[:200], CLASSES[:200], eval_set=[(X[200:], CLASSES[200:])], verbose=False)
    first.save_model(tmp_path / "model.ubj")
    (second := getattr(libraries[1], name)()).load_model(tmp_path / "model.ubj")
    assert second.best_iteration == first.best_iteration < first.get_booster().num_boosted_rounds() - 1
    assert_close(second.predict(X), first.predict(X))
    with pytest.raises(TypeError, match=r"The file holds a|different type"):
        libraries[1].XGBRanker().load_model(tmp_path / "model.ubj")


def test_a_classifier_goes_on_from_a_file_with_its_labels(tmp_path):
    y = np.array([0, 1, 3])[CLASSES]
    first = classifier("XGB").fit(X, y)
    with pytest.warns(UserWarning, match="predict places in classes_"):
        first.save_model(tmp_path / "first")
    later = [
        classifier("XGB").fit(X[y > 0], y[y > 0], xgb_model=start) for start in (first, tmp_path / "first")
    ]
    assert later[1].classes_.tolist() == [0, 1, 3]
    assert_same_model(*later)


def test_an_estimators_missing_applies_to_the_model_that_it_loads():
    theirs = trained(xgboost, "poisson")
    (ours := gpuboost.XGBRegressor(missing=-99)).load_model(theirs.save_raw())
    assert ours.objective == "count:poisson"
    assert_close(ours.predict(np.nan_to_num(X, nan=-99)), theirs.inplace_predict(X))
    with pytest.raises(TypeError, match="not a classifier's"):
        gpuboost.XGBClassifier().load_model(theirs.save_raw())


def test_load_model_replaces_the_model_and_keeps_training_parameters():
    booster = trained(gpuboost, "logistic")
    booster.load_model((theirs := trained(xgboost, "softprob")).save_raw())
    assert_predict_alike(booster, theirs, X)
    booster.update(gpuboost.DMatrix(X, CLASSES))
    assert booster.model.learned.depths().max() == 3


_TUNED = {"eta": 0.1, "max_depth": 2, "lambda": 3, "monotone_constraints": (1, 0, 0, -1), "seed": 2**40 + 1}


@pytest.mark.parametrize("case", ["poisson", "parallel", "quantiles", "map", "dart", "linear"])
def test_a_configuration_sets_the_same_parameters_again(case):
    params, y = CASES[case]
    params = params | ({"eta": 0.1, "top_k": 2} if case == "linear" else _TUNED)
    booster = gpuboost.train(params, matrix := gpuboost.DMatrix(X, y), 1)
    before = dict(booster.model.params)
    booster.load_config(booster.save_config())
    assert booster.model.params == before
    (fresh := gpuboost.Booster()).load_config(booster.save_config())
    fresh.update(matrix)
    assert_same(fresh.model.learned, booster.model.learned)


def test_a_configuration_has_xgboosts_layout_and_may_be_edited():
    ours, theirs = (library.train(_TUNED, library.DMatrix(X, Y), 1) for library in (gpuboost, xgboost))
    configs = [json.loads(each.save_config()) for each in (ours, theirs)]
    groups = [each["learner"]["gradient_booster"]["tree_train_param"] for each in configs]
    for name in ("max_depth", "eta", "reg_lambda", "subsample", "max_bin"):
        assert float(groups[0][name]) == pytest.approx(float(groups[1][name]))
    groups[0]["eta"] = "0.123456789012"
    ours.load_config(json.dumps(configs[0]))
    assert ours.model.params["learning_rate"] == 0.123456789012
    ours.load_config(theirs.save_config())
    assert ours.model.params["learning_rate"] == 0.1


def test_xgboosts_booster_brings_its_parameters():
    theirs = xgboost.train(_TUNED, xgboost.DMatrix(X, Y), 1)
    assert gpuboost.Booster(model_file=theirs).model.params == {
        "objective": "reg:squarederror",
        "learning_rate": 0.1,
        "max_depth": 2,
        "reg_lambda": 3,
        "monotone_constraints": "(1,0,0,-1)",
        "random_state": 2**40 + 1,
    }


def test_a_checkpoint_loads_here_and_in_xgboost(tmp_path):
    checkpoints = [gpuboost.callback.TrainingCheckPoint(tmp_path, interval=2)]
    whole = gpuboost.train({"subsample": 0.5}, matrix := gpuboost.DMatrix(X, Y), 5, callbacks=checkpoints)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model_2.ubj", "model_4.ubj"]
    assert_same(gpuboost.train({}, matrix, 2, xgb_model=tmp_path / "model_2.ubj"), whole)
    assert_predict_alike(whole, xgboost.Booster(model_file=tmp_path / "model_4.ubj"), X)


def test_an_objective_that_is_not_built_is_named():
    theirs = xgboost.train({"objective": "survival:cox", "nthread": 1}, xgboost.DMatrix(X, CLASSES + 1), 1)
    with pytest.raises(ValueError, match="'survival:cox' is not supported"):
        gpuboost.Booster(model_file=theirs)


def test_both_forms_hold_every_float32():
    bits = np.random.default_rng(0).integers(2**32, size=5000, dtype=np.uint32)
    numbers = np.append(bits.view(np.float32), np.float32([0, -0.0, np.inf, -np.inf, 1e-45]))
    for write in (ubjson.to_text, ubjson.to_binary):
        found = ubjson.parse(write({"numbers": numbers, "rest": [1, "é", {}, []]}))
        assert_same(np.array(found["numbers"], np.float32), numbers)
        assert found["rest"] == [1, "é", {}, []]


@both_forms
@pytest.mark.parametrize("odd", [*map(chr, range(32)), *'\x7f\x85\u2028é😀/"\\\ud800', "\\u0041"], ids=ascii)
def test_xgboost_reads_the_same_name_or_saving_raises(odd, form):
    text, plain = f"a{odd}b", trained(gpuboost, "squared", 1)
    named = gpuboost.train({}, gpuboost.DMatrix(X[:, :1], Y, feature_names=[text]), 1)
    plain.set_attr(note=text)
    if odd in "\0\ud800" or (form == "json" and odd < " " and odd not in "\t\n\r"):
        for booster, what in ((named, "feature name 'a"), (plain, "attribute 'note'")):
            with pytest.raises(ValueError, match=f"{what}.*XGBoost cannot read"):
                booster.save_raw(form)
    else:
        assert in_xgboost(named, form).feature_names == [text]
        assert in_xgboost(plain, form).attr("note") == text


@pytest.mark.parametrize("missing", [-999, 0.0, np.nan, None])
@pytest.mark.parametrize("labels", [["high", "low", "中"], [-1, 1], [False, True], [0, 1, 2]])
def test_an_estimators_file_from_xgboost_1_keeps_its_labels_and_missing(labels, missing):
    marker, codes = np.nan if missing is None else missing, CLASSES % len(labels)
    table = np.nan_to_num(X, nan=marker)
    theirs = xgboost.XGBClassifier(n_estimators=3, missing=marker, base_score=0.5, n_jobs=1).fit(table, codes)
    document = json.loads(theirs.get_booster().save_raw("json"))
    note = {"missing": missing, "classes_": labels, "_le": {"classes_": labels}, "type": "XGBClassifier"}
    document["learner"]["attributes"], document["version"] = {"scikit_learn": json.dumps(note)}, [1, 2, 0]
    (ours := gpuboost.XGBClassifier()).load_model(json.dumps(document).encode())
    assert repr(ours.classes_.tolist()) == repr(labels)
    np.testing.assert_equal(ours.missing, marker)
    assert ours.predict(table).tolist() == np.array(labels)[theirs.predict(table)].tolist()
    assert_close(ours.predict_proba(table), theirs.predict_proba(table))


def test_a_forest_from_before_xgboost_noted_its_parallel_trees_uses_them_all():
    theirs = xgboost.XGBClassifier(n_estimators=1, num_parallel_tree=5, n_jobs=1).fit(X, CLASSES)
    document = json.loads(theirs.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["gbtree_model_param"]["num_parallel_tree"]
    document["learner"]["attributes"] = {"best_iteration": "0", "best_ntree_limit": "5"}
    (ours := gpuboost.XGBClassifier()).load_model(json.dumps(document).encode())
    assert_close(ours.predict_proba(X), theirs.predict_proba(X))
