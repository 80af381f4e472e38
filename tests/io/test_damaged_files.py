"""A damaged model raises ModelFileError, or else loads and can be used. It never crashes or hangs."""

import copy
import io
import json
import pickle
import random
import warnings
import zipfile
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import xgboost

import gpuboost
from gpuboost import ModelFileError
from gpuboost.io.xgboost import ubjson
from tests.helpers.interchange import trained
from tests.helpers.saved import KINDS, fitted, frame, outputs_of, values_of
from tests.helpers.support import run_python

_ODD_INTEGERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 255, 65534, 2**31 - 1]
_ODD_VALUES = [
    *_ODD_INTEGERS,
    2**40,
    10**30,
    0.5,
    float("nan"),
    None,
    True,
    "",
    "x",
    "0",
    "2",
    "-1",
    "2000000000",
    [],
    {},
]


def saved(model):
    gpuboost.save(model, file := io.BytesIO())
    return file.getvalue()


def entries_of(contents):
    with np.load(io.BytesIO(contents)) as entries:
        return {
            name: json.loads(entries[name]) if name == "model.json" else entries[name] for name in entries
        }


def zipped(entries, compression=zipfile.ZIP_STORED):
    """With checksums that are right, so that the damage reaches the checks behind them."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, value in entries.items():
            if isinstance(value, np.ndarray):
                np.save(array := io.BytesIO(), value)
                value = array.getvalue()
            is_json = name == "model.json"
            archive.writestr(name if is_json else f"{name}.npy", json.dumps(value) if is_json else value)
    return file.getvalue()


def with_arrays(kind, **changes):
    """A CART model's file, in which each named array of the trees is replaced by a function of it."""
    entries = entries_of(saved(fitted(kind)))
    for name, change in changes.items():
        entry = entries["model.json"]["contents"]["$model"]["fitted"]["trees"][name]["$array"].removesuffix(
            ".npy"
        )
        entries[entry] = change(entries[entry])
    return zipped(entries)


def starting(*values):
    return lambda array: np.append(values, array[len(values) :]).astype(array.dtype)


def claiming_a_terabyte(array):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**37,)}
    )
    return file.getvalue() + array.tobytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"left": starting(1000)}, "child index is out of range"),
        ({"left": starting(-2)}, "child index is out of range"),
        ({"left": starting(1, 0)}, "a cycle"),
        ({"left": lambda left: np.int32([-1, *range(1, len(left), 2), *[-1] * (len(left) // 2)])}, "a cycle"),
        ({"feature": starting(5)}, "feature is out of range"),
        ({"threshold": starting(np.nan)}, "threshold is NaN"),
        ({"tree_starts": starting(0, 2**40)}, "tree_starts does not ascend"),
        ({"value": lambda value: value[1:]}, "value has shape"),
        ({"cover": lambda cover: cover.astype(object)}, "holds object"),
        ({"gain": claiming_a_terabyte}, r"claims the shape \(137438953472,\)"),
    ],
)
def test_the_fault_in_a_file_is_named(changes, message):
    with pytest.raises(ModelFileError, match=f"Cannot load the model: .*{message}"):
        gpuboost.load(with_arrays("DecisionTreeRegressor", **changes))


def test_a_newer_version_asks_for_an_upgrade():
    entries = entries_of(saved(model := fitted("Booster")))
    entries["model.json"]["version"] += 1
    with pytest.raises(ModelFileError, match=r"format version 2.*Upgrade gpuboost"):
        gpuboost.load(zipped(entries))
    for each in (model, fitted("DecisionTreeRegressor")):
        with pytest.raises(ModelFileError, match=r"this pickled.*Upgrade gpuboost"):
            copy.copy(each).__setstate__(each.__getstate__() | {"version": 2})


def test_a_pickle_is_checked_too():
    model = copy.deepcopy(fitted("XGBRegressor"))
    model.ensemble_.left[0] = 99
    with pytest.raises(ModelFileError, match="pickled Booster: a child index is out of range"):
        pickle.loads(pickle.dumps(model))


def test_a_file_cannot_name_code_or_expand():
    entries = entries_of(saved(fitted("Booster")))
    with pytest.raises(ModelFileError, match="compressed"):
        gpuboost.load(zipped(entries, zipfile.ZIP_DEFLATED))
    entries["model.json"]["contents"]["$model"]["class"] = "pathlib.Path"
    with pytest.raises(ModelFileError, match="does not know"):
        gpuboost.load(zipped(entries))


def of_xgboost(source):
    return gpuboost.Booster(model_file=source)


def xgboost_booster(case):
    if case != "categories":
        return trained(xgboost, case, 1)
    table = frame()[["size", "城市", "grade"]].astype({"城市": "category"})
    return xgboost.train(
        {"nthread": 1, "max_depth": 3}, xgboost.DMatrix(table, values_of(frame()), enable_categorical=True), 2
    )


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("tree/left_children/0", 1000, "child index is out of range"),
        ("tree/right_children/1", 0, "a cycle"),
        ("tree/split_indices/0", 4, "feature is out of range"),
        ("tree/tree_param/num_nodes", "2000000000", "disagrees with num_nodes"),
        ("model/gbtree_model_param/num_trees", "2000000000", "disagrees with its 1 trees"),
        ("learner/learner_model_param/num_target", "2000000000", "far more than it holds"),
        ("learner/learner_model_param/num_feature", "2000000000", "num_feature is 2000000000"),
        ("version/0", 4, "Upgrade gpuboost"),
    ],
)
def test_the_fault_in_an_xgboost_file_is_named(path, value, message):
    document = json.loads(xgboost_booster("squared").save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("/"))
    holder = document | {"model": model, "tree": model["trees"][0]}
    for step in steps:
        holder = holder[step]
    holder[last] = value
    with pytest.raises(ModelFileError, match=message):
        of_xgboost(json.dumps(document).encode())


@pytest.mark.parametrize(
    "contents", [b"{i\1a[$d#L" + b"\x7f" * 8, b"{i\1a[#L" + b"\x7f" * 8, b"{i\1a" + b"[" * 10**5]
)
def test_ubjson_that_claims_too_much_fails_at_once(contents):
    with pytest.raises(ModelFileError, match=r"cut short|recursion"):
        of_xgboost(contents)


def test_a_file_that_is_cut_short_is_refused():
    booster = xgboost_booster("categories")
    for load, contents in [
        (gpuboost.load, saved(fitted("Booster"))),
        *((of_xgboost, booster.save_raw(form)) for form in ("json", "ubj")),
    ]:
        for length in [*range(0, len(contents), 37), len(contents) - 1]:
            with pytest.raises(ModelFileError, match="Cannot load"):
                load(contents[:length])


def places_in(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places_in(holder[key])


def mutated(document, draws):
    """A copy with one or two values dropped or changed. Half the time, an entry of an array of integers."""
    document = copy.deepcopy(document)
    for _ in range(draws.randint(1, 2)):
        places = list(places_in(document))
        arrays = [
            (h, k) for h, k in places if isinstance(h[k], np.ndarray) and h[k].dtype.kind == "i" and h[k].size
        ]
        holder, key = draws.choice(arrays if arrays and draws.random() < 0.5 else places)
        if draws.random() < 0.1:
            del holder[key]
        elif not isinstance(array := holder[key], np.ndarray):
            holder[key] = copy.copy(draws.choice(_ODD_VALUES))
        elif array.size and array.dtype.kind in "if" and draws.random() < 0.8:
            odd = _ODD_INTEGERS + [np.nan, np.inf, -np.inf, 1e30] * (array.dtype.kind == "f")
            array.flat[draws.randrange(array.size)] = np.array(draws.choice(odd)).astype(array.dtype)
        else:
            holder[key] = draws.choice(
                [array[1:], array[:0], array[None], array[::-1], np.ones_like(array), np.arange(3)]
            )
    return document


def with_bytes_changed(contents, draws):
    contents = bytearray(contents)
    for _ in range(draws.randint(1, 3)):
        contents[draws.randrange(len(contents))] = draws.choice([0, 1, 127, 255, draws.randrange(256)])
    return contents


def restored(kind, state):
    (model := kind.__new__(kind)).__setstate__(state)
    return model


def damaged_loads(draws, n_each):
    """Functions that each load one damaged model."""
    for kind in KINDS:
        model = fitted(kind)
        contents, state = saved(model), model.__getstate__()
        entries = entries_of(contents)
        for _ in range(n_each):
            parts, changed = mutated(entries, draws), with_bytes_changed(contents, draws)
            yield (
                gpuboost.load,
                zipped(
                    {
                        name: part
                        for name, part in parts.items()
                        if isinstance(part, np.ndarray | dict)
                        and (name == "model.json") == isinstance(part, dict)
                    }
                ),
            )
            yield gpuboost.load, changed
            yield (
                partial(restored, type(model)),
                state | {"fitted": mutated(state["fitted"], draws)},
            )
    for case in ("parallel", "dart", "vectors", "pruned", "linear_classes", "categories"):
        binary = bytes(xgboost_booster(case).save_raw("ubj"))
        for _ in range(4 * n_each):
            document = mutated(ubjson.parse(binary), draws)
            yield of_xgboost, json.dumps(document, default=np.ndarray.tolist).encode()
            yield of_xgboost, with_bytes_changed(binary, draws)


def use(model):
    """Walk the trees in every way. What is left of a model may no longer suit the rows, which is an error."""
    booster = model if isinstance(model, gpuboost.Booster) else None
    with suppress(AttributeError, KeyError, ValueError, TypeError):  # it may have lost its columns' names
        outputs_of(model)
    with suppress(ValueError, TypeError):
        n_features = booster.num_features() if booster else getattr(model, "n_features_in_", 1)
        table = np.resize([0, 1, np.nan, 7, -3, 300, 9], (20, min(n_features, 300)))
        for kind in ("output_margin", "pred_leaf", "pred_contribs") if booster else ():
            booster.predict(gpuboost.DMatrix(table), **{kind: True})
        if not booster:
            model.shap_values(frame()[:5])


def count_survivors(seed, n_each):
    counts = [0, 0]
    warnings.simplefilter("ignore")
    for load, source in damaged_loads(random.Random(seed), n_each):
        try:
            model = load(source)
        except ModelFileError:
            counts[0] += 1
        else:
            use(model)
            counts[1] += 1
    return counts


@pytest.mark.parametrize(("seed", "n_each"), [(0, 8), pytest.param(1, 40, marks=pytest.mark.slow)])
def test_no_mutation_crashes_or_hangs_the_process(seed, n_each):
    code = f"from tests.io.test_damaged_files import *; print(count_survivors({seed}, {n_each}))"
    n_refused, n_used = json.loads(run_python(code))
    assert n_refused > n_used > 10 * n_each
