"""Pictures say what the model holds, legibly."""

import itertools
import shutil
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from sklearn.datasets import load_iris

import gpuboost
from tests.helpers.families import classifier, every_family, every_regressor, regressor
from tests.helpers.support import AWKWARD_NAMES, make_table, run_python

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")  # not every machine has a Chinese font
SHOWN_NAMES = [name.replace("\n", r"\n") for name in AWKWARD_NAMES]


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def awkward():
    X = pd.DataFrame(np.eye(len(AWKWARD_NAMES) + 1)[:, 1:], columns=AWKWARD_NAMES)
    return gpuboost.DecisionTreeRegressor(device="cpu").fit(X, np.arange(len(X)))


def texts_of(ax):
    return [text.get_text() for text in ax.texts]


def svg_texts(svg):
    return ["".join(each.itertext()) for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def rendered_texts(ax, path):
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(path / "figure.svg")
    return svg_texts((path / "figure.svg").read_bytes())


def test_names_stay_text_under_matplotlib(awkward, tmp_path):
    assert {f"{name} <= 0.5" for name in SHOWN_NAMES} <= {
        *rendered_texts(gpuboost.plot_tree(awkward), tmp_path)
    }
    assert {*SHOWN_NAMES} <= {*rendered_texts(gpuboost.plot_importance(awkward), tmp_path)}
    ax = gpuboost.plot_learning_curve({name: {"$cost$": [2, 1]} for name in AWKWARD_NAMES})
    assert {*SHOWN_NAMES, "$cost$"} <= {*rendered_texts(ax, tmp_path)}


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_under_graphviz(awkward):
    found = svg_texts(gpuboost.to_graphviz(awkward).pipe(format="svg"))
    assert {f"{name} <= 0.5" for name in SHOWN_NAMES} <= set(found)


@pytest.mark.filterwarnings("error:Glyph")
def test_another_font_supplies_missing_characters():
    ax = gpuboost.plot_importance({"\N{SCRIPT CAPITAL H} \N{CIRCLED LATIN CAPITAL LETTER A}": 1})
    ax.figure.canvas.draw()
    assert len(ax.get_yticklabels()[0].get_fontfamily()) > 1


@pytest.mark.parametrize("rankdir", ["TB", "LR", "BT", "RL"])
def test_boxes_hold_their_text_and_never_overlap(rankdir):
    model = gpuboost.DecisionTreeClassifier(random_state=0).fit(*load_iris(return_X_y=True, as_frame=True))
    ax = gpuboost.plot_tree(model, rankdir=rankdir)
    ax.figure.set_size_inches(9, 7)
    ax.figure.canvas.draw()
    boxes = [patch.get_window_extent() for patch in ax.patches]
    assert len(boxes) == model.tree_.node_count
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    for extent in (text.get_window_extent() for text in ax.texts if "=" in text.get_text()):
        assert any(box.contains(*extent.min) and box.contains(*extent.max) for box in boxes)


def test_scikit_learn_s_habits():
    model = gpuboost.DecisionTreeClassifier(max_depth=1).fit([[0], [0], [0], [1]], [5, 5, 7, 7])
    figure = pyplot.figure(figsize=(4, 3))
    ax = gpuboost.plot_tree(model, feature_names=["size"], class_names=["few", "many"], filled=True)
    assert ax.figure is figure
    assert texts_of(ax)[:5] == ["size <= 0.5", "gini = 0.5", "samples = 4", "value = [2, 2]", "class = few"]
    assert texts_of(ax)[-4:] == ["class = many", "gini = 0", "samples = 1", "value = [0, 1]"]
    ax = gpuboost.plot_tree(model, proportion=True, impurity=False, node_ids=True, label="root", precision=2)
    assert ax.figure is not figure
    assert texts_of(ax)[7:11] == ["5", "#1", "75.0%", "[0.67, 0.33]"]


def test_a_large_tree_is_cut_and_says_so():
    model = gpuboost.DecisionTreeRegressor().fit(*make_table(1000))
    for max_depth, most in [(None, 127), (1, 3)]:
        ax = gpuboost.plot_tree(model, max_depth=max_depth)
        n_hidden = sum(int(text.split()[0][1:].replace(",", "")) for text in texts_of(ax) if "below" in text)
        assert model.tree_.node_count - n_hidden == len(ax.patches) <= most


@every_family
def test_every_classifier(family):
    model = classifier(family).fit(*make_table(100, n_classes=3))
    assert len(gpuboost.plot_tree(model, tree_idx=-1, with_stats=True).patches) == model.get_dump()[-1].count(
        "\n"
    )
    ax = gpuboost.plot_importance(model, importance_type="gain", max_num_features=2)
    gains = model.get_score(importance_type="gain")
    assert [label.get_text() for label in ax.get_yticklabels()] == sorted(gains, key=gains.get)[-2:]
    assert [bar.get_width() for bar in ax.patches] == sorted(gains.values())[-2:]


@every_regressor
def test_every_regressor(family):
    model = regressor(family).fit(*make_table(100))
    assert gpuboost.to_graphviz(model).source.count("->") == model.get_dump()[0].count("\n") - 1
    assert gpuboost.export_text(model).count("value:") == model.get_dump()[0].count("leaf")
    expected = list(model.get_fscore().values()) if family == "XGB" else model.feature_importances_
    assert [bar.get_width() for bar in gpuboost.plot_importance(model).patches] == sorted(
        filter(None, expected)
    )


def test_graphviz_options(tmp_path):
    model = regressor("XGB").fit(*make_table(100))
    options = {"rankdir": "LR", "yes_color": "blue", "leaf_node_params": {"shape": "oval"}, "size": "5,5"}
    source = gpuboost.to_graphviz(model.get_booster(), num_trees=1, **options).source
    assert all(part in source for part in ['rankdir="LR"', 'color="blue"', 'size="5,5"'])
    assert source.count("oval") == model.get_dump()[1].count("leaf")
    gpuboost.export_graphviz(
        model, tmp_path / "tree", rotate=True, special_characters=True, leaves_parallel=True
    )
    assert all(part in (tmp_path / "tree").read_text("utf-8") for part in ['rankdir="LR"', "≤", "rank=same"])


def test_learning_curves():
    X, y = make_table(200, n_classes=2)
    model = gpuboost.XGBClassifier(early_stopping_rounds=2, eval_metric=["error", "logloss"])
    model.fit(X[:150], y[:150], eval_set=[(X[150:], y[150:])], verbose=False)
    curve, best = gpuboost.plot_learning_curve(model).lines
    assert curve.get_ydata().argmin() == best.get_xdata()[0] == model.best_iteration
    scores = model.evals_result_["validation_0"]["error"]
    assert gpuboost.plot_learning_curve(model.evals_result_, "error").lines[0].get_ydata().tolist() == scores

    for options in ({}, {"as_pandas": False}, {"return_folds": True}):
        result = gpuboost.cv({}, gpuboost.DMatrix(X, y), 3, **options)
        ax, table = gpuboost.plot_learning_curve(result), getattr(result, "scores", result)
        np.testing.assert_array_equal(ax.lines[1].get_ydata(), table["test-rmse-mean"])
        assert len(ax.collections) == 2

    for family, params, n_lines in [
        ("GradientBoosting", {"subsample": 0.5}, 2),
        ("AdaBoost", {}, 1),
        ("ClusteredXGB", {"estimator": classifier("XGB", eval_metric="auc")}, 1),
    ]:
        ax = gpuboost.plot_learning_curve(classifier(family, **params).fit(X, y))
        assert [len(line.get_ydata()) for line in ax.lines] == [3] * n_lines


def test_misuse_is_named_and_opens_no_figure():
    X, y = make_table(50, n_classes=2)
    model, linear = classifier("XGB").fit(X, y), gpuboost.XGBClassifier(booster="gblinear").fit(X, y)
    for call, message in [
        (lambda: gpuboost.plot_tree(model, tree_idx=3), "tree_idx"),
        (lambda: gpuboost.plot_tree(model, feature_names=["a"]), "5 names"),
        (lambda: gpuboost.plot_tree(model, class_names=["a", "b"]), "no classes"),
        (lambda: gpuboost.plot_tree(model, colour="red"), "colour"),
        (lambda: gpuboost.plot_tree(linear), "no trees"),
        (lambda: gpuboost.plot_tree([model]), "gpuboost's estimators"),
        (lambda: gpuboost.plot_importance({}), "no importances"),
        (lambda: gpuboost.plot_learning_curve(model), "eval_set"),
        (lambda: gpuboost.plot_learning_curve(model.get_booster()), "evals_result"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not pyplot.get_fignums()


def test_only_plots_need_matplotlib():
    code = """import sys
sys.modules["matplotlib"] = sys.modules["graphviz"] = None
import gpuboost
try:
    gpuboost.plot_importance({"a": 1})
except ImportError as error:
    print(error)"""
    assert "pip install matplotlib" in run_python(code)
