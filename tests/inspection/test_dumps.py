"""A row that follows a dump as it is written reaches the leaf that the model gives it."""

import io
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
import xgboost
from sklearn.datasets import load_iris

import gpuboost
from tests.helpers.families import classifier, every_family
from tests.helpers.support import AWKWARD_NAMES, make_table

_STRING = r'"(?:[^"\\]|\\.)*"'
_LINE = re.compile(rf"\t*(\d+):(?:\[({_STRING}|[^<{{\]]+?)(?:<(.+)|:\{{(.*)\}})?\] )?([^ ]*=.*)")


def exactly(text):
    """As a float if that is what was written, so that nanoseconds keep their digits."""
    return float(text) if "e" in text or repr(float(text)) == text else Decimal(text)


def from_json(text):
    nodes, pending = {}, [json.loads(text, parse_float=exactly, parse_constant=pytest.fail)]
    while pending:
        node = pending.pop()
        pending += node.pop("children", [])
        node.pop("depth", None)
        nodes[node.pop("nodeid")] = node
    return nodes


def from_text(text):
    nodes = {}
    for line in text.splitlines():
        number, name, bound, members, fields = _LINE.fullmatch(line).groups()
        node = nodes[int(number)] = json.loads("{" + re.sub(r"(\w+)=", r'"\1":', fields) + "}")
        if name:
            node["split"] = json.loads(name) if name[0] == '"' else name
        if bound or members is not None:
            node["split_condition"] = json.loads(bound or f"[{members}]", parse_float=exactly)
    return nodes


def from_frame(frame, tree):
    nodes = {}
    for row in frame[frame["Tree"] == tree].to_dict("records"):
        node = nodes[row["Node"]] = {}
        if not pd.isna(row["Yes"]):
            node |= {key.lower(): int(row[key].split("-")[1]) for key in ("Yes", "No", "Missing")}
            node |= {"split": row["Feature"], "split_condition": row["Category"] or row["Split"]}
    return nodes


def leaf_of(nodes, row):
    number = 0
    while "split" in (node := nodes[number]):
        value, condition = row[node["split"]], node.get("split_condition")
        value = Decimal(value.value).scaleb(-9) if isinstance(value, pd.Timestamp) else value
        if pd.isna(value):
            number = node["missing"]
        elif isinstance(condition, list):
            number = node["yes" if value in condition else "no"]
        else:
            number = node["yes" if condition is None or value < condition else "no"]
    return number


def assert_dumps_are_true(model, X):
    members = model.estimators_ if isinstance(model, gpuboost.ClusteredXGBClassifier) else [model]
    members = model.estimators_ if isinstance(model, gpuboost.AdaBoostClassifier) else members
    expected = np.hstack([member.apply(X).reshape(len(X), -1) for member in members])
    frame, rows = model.trees_to_dataframe(), X.to_dict("records")
    texts, jsons = (model.get_dump(with_stats=True, dump_format=form) for form in ("text", "json"))
    assert len(texts) == expected.shape[1]
    for tree, leaves in enumerate(expected.T.tolist()):
        assert from_text(texts[tree]) == from_json(jsons[tree])
        for nodes in (from_json(jsons[tree]), from_frame(frame, tree)):
            assert [leaf_of(nodes, row) for row in rows] == leaves


@every_family
def test_awkward_names_categories_and_values_on_thresholds(family):
    X, y = make_table(300, len(AWKWARD_NAMES), missing=0.1)
    X = pd.DataFrame(X.round(1), columns=AWKWARD_NAMES)
    X["kind"] = np.random.default_rng(0).choice([*AWKWARD_NAMES, "a,b", None], len(X))
    model = classifier(family).fit(X, np.digitize(y + 2 * X["kind"].isin(AWKWARD_NAMES[1:4]), [0, 1.5]))
    assert "kind" in model.get_score()
    assert_dumps_are_true(model, X)
    for name, bounds in model.trees_to_dataframe().dropna(subset="Split").groupby("Feature")["Split"]:
        X[name] = np.resize([*bounds, *np.nextafter(bounds.to_numpy(float), -np.inf)], len(X))
    assert_dumps_are_true(model, X)


COLUMNS = {
    "days": np.arange(20180128, 20180134),
    "long integers": 2**60 + np.arange(6),
    "spread beyond 53 bits": np.array([-(2**62), -(2**61) + 1, 5, 2**60 + 7, 2**61 + 3, 2**62 + 1]),
    "nanoseconds": np.datetime64("2024-05-01", "ns") + np.array([0, 1, 2, 5, 10**9, 10**15]),
    "dates": np.datetime64("2024-05-01", "s") + 86400 * np.arange(6),
    "extremes": np.array([-np.inf, 0, 5e-324, np.finfo(float).max, np.inf, np.nan]),
    "numbers as categories": pd.Categorical([30, 10, 60, 20, 2**60 + 1, 40]),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("family", ["XGB", "DecisionTree"])
def test_every_kind_of_column(family, name):
    X = pd.DataFrame({"x": COLUMNS[name]})
    params = {"reg_lambda": 0, "max_depth": 6, "n_estimators": 1} if family == "XGB" else {}
    model = getattr(gpuboost, f"{family}Regressor")(**params).fit(X, np.arange(6.0) ** 2)
    assert len(set(model.apply(X).ravel())) == 6
    assert_dumps_are_true(model, X)
    if model.origins_:
        bounds = model.trees_to_dataframe()["Split"].dropna() * (10**9 if name == "nanoseconds" else 1)
        beside = np.array([int(bound) + step for bound in bounds for step in (-1, 0)])
        assert_dumps_are_true(model, pd.DataFrame({"x": beside.astype(X["x"].dtype)}))


def test_a_threshold_between_two_days_is_shown():
    model = gpuboost.XGBRegressor(n_estimators=1).fit([[20180130], [20180131]] * 5, [0, 1] * 5)
    assert model.get_dump()[0].startswith("0:[f0<20180130.500000004] yes=1,no=2,missing=1\n")
    assert "<= 20180130.50" in gpuboost.export_text(model)
    assert "f0 <= 20180130.5" in gpuboost.export_graphviz(model)


def test_leaves_add_up_to_the_scores_with_parallel_trees():
    X, y = make_table(100, 3, n_classes=3)
    X = pd.DataFrame(X, columns=list("abc"))
    model = gpuboost.XGBClassifier(n_estimators=2, max_depth=2, num_parallel_tree=2, subsample=0.7).fit(X, y)
    assert_dumps_are_true(model, X)
    frame, scores = model.trees_to_dataframe().set_index("ID"), model.ensemble_.base_scores.copy()
    for tree, leaf in enumerate(model.apply(X)[0]):
        scores[frame["Target"][f"{tree}-{leaf}"]] += frame["Gain"][f"{tree}-{leaf}"]
    np.testing.assert_allclose(scores, model.predict(X, output_margin=True)[0])


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
@pytest.mark.parametrize("form", ["text", "json"])
def test_the_forms_are_xgboost_s(tmp_path, booster, form):
    X, y = make_table(300, 3, n_classes=3)
    params = {"booster": booster, "objective": "multi:softprob", "num_class": 3, "nthread": 1}
    params |= {"max_depth": 2} if booster == "gbtree" else {}
    shapes, frames = [], []
    for library in (gpuboost, xgboost):
        model = library.train(params, library.DMatrix(X.round(1), y), 2)
        model.dump_model(tmp_path / "dump", with_stats=True, dump_format=form)
        text = re.sub(r"(?<![f\d])-?\d[-\d.e]*", "0", (tmp_path / "dump").read_text())
        shapes.append(json.loads(text) if form == "json" else text)
        if booster == "gbtree":
            frames.append(model.trees_to_dataframe().drop(columns="Missing").assign(Split=0))
    assert shapes[0] == shapes[1]
    if frames:
        pd.testing.assert_frame_equal(*frames, rtol=1e-3)


def test_feature_maps(tmp_path):
    X = np.column_stack([np.arange(40) // 10, np.arange(40) % 2])
    model, path = gpuboost.XGBRegressor(n_estimators=1).fit(X, X @ [1, 10]), tmp_path / "features"
    path.write_text("0\t年 龄\tq\n1 flag i\n\n", "utf-8")
    assert model.get_fscore(path).keys() == {"年 龄", "flag"}
    model.dump_model(written := io.StringIO(), path)
    assert written.getvalue().startswith("booster[0]:\n0:[flag<1] yes=1")
    for text, message in [
        ("0 a q\n", "2 different"),
        ("0 a q\n1 a q", "2 different"),
        ("0 a q\n2 b q", "with 1"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            model.dump_model(tmp_path / "dump", path)
    assert not (tmp_path / "dump").exists()


def test_a_tree_deeper_than_python_can_recurse():
    x = np.arange(1200)
    model = gpuboost.DecisionTreeClassifier(max_bins=None).fit(x[:, None], x % 2)
    assert model.get_depth() > 1000
    assert model.get_dump(dump_format="json")[0].count("]}") == 1199
    assert gpuboost.export_text(model, max_depth=None).count("class:") == 1200


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("options", [{}, {"max_depth": 1, "spacing": 2, "decimals": 3, "show_weights": True}])
def test_rules_are_scikit_learn_s(kind, options):
    X, y = load_iris(return_X_y=True)
    ours, theirs = (
        library.export_text(
            getattr(library, f"DecisionTree{kind}")(max_depth=3).fit(X[:, 3:], y + 1), **options
        )
        for library in (gpuboost, sklearn.tree)
    )
    assert ours == theirs


def test_rounding_keeps_thresholds_apart():
    X = np.array([[40.7121, 1e-7], [40.7123, 1e-7], [40.7125, 1e-7], [40.7125, 3e-7]])
    text = gpuboost.export_text(gpuboost.DecisionTreeRegressor().fit(X, [0, 10, 20, 21]))
    assert set(re.findall(r"<= (.*)", text)) == {"40.7122", "40.7124", "2.00e-07"}


def test_a_model_from_xgboost(tmp_path):
    X, y = make_table(300, 3, missing=0.1)
    X = pd.DataFrame(X.round(1), columns=list("abc")).assign(kind=pd.Categorical(list("uvwxyz") * 50))
    theirs = xgboost.XGBRegressor(n_estimators=3, max_depth=4, n_jobs=1, enable_categorical=True)
    theirs.fit(X, y + 2 * X["kind"].isin(["u", "x"])).save_model(tmp_path / "model.json")
    ours = gpuboost.XGBRegressor()
    ours.load_model(tmp_path / "model.json")
    assert_dumps_are_true(ours, X)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-5)


def test_xgboost_s_thresholds_are_shown_as_strict(tmp_path):
    X = np.arange(40.0)[:, None] // 4
    xgboost.XGBRegressor(n_estimators=1, max_depth=1, n_jobs=1).fit(X, X).save_model(tmp_path / "model.json")
    text = gpuboost.export_text(gpuboost.Booster(model_file=tmp_path / "model.json"))
    assert re.findall("feature_0 (.*)", text) == ["< 5.00", ">= 5.00"]
    own = gpuboost.DecisionTreeRegressor().fit([[1700000063], [1700000065]], [0, 1])
    assert "<= 1700000064.00" in gpuboost.export_text(own)


@every_family
def test_a_saved_model_looks_the_same(tmp_path, family):
    model = classifier(family).fit(*make_table(100, n_classes=3))
    gpuboost.save(model, tmp_path / "model")
    loaded = gpuboost.load(tmp_path / "model")
    assert loaded.get_dump(with_stats=True) == model.get_dump(with_stats=True)
    assert gpuboost.export_graphviz(loaded) == gpuboost.export_graphviz(model)
