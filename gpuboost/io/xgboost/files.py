"""XGBoost's model files, JSON and UBJSON.

They hold float32, and few parameters. So those written here also carry the exact model in an attribute.
"""

import base64
import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.io import archive
from gpuboost.io.checks import of_type, reading, require
from gpuboost.io.files import AnyPath, ModelFile, contents_of, write_file
from gpuboost.io.records import of_model, to_model, to_settings
from gpuboost.io.xgboost import ubjson
from gpuboost.io.xgboost.config import changes_in
from gpuboost.io.xgboost.document import caveats, read_document, write_document
from gpuboost.io.xgboost.numbers import floats, integer_setting, integers, list_setting
from gpuboost.training.config import warn
from gpuboost.training.params import check_choice
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.param_names import canonical

OF_THE_MACHINE = ("device", "n_jobs")
# These say what a model's trees or weights mean, so they come with it.
OF_THE_MODEL = ("objective", "booster", "num_class", "num_target", "num_parallel_tree", "quantile_alpha")
_EXACT = "gpuboost"  # the attribute that holds the exact model
_NOTE = "scikit_learn"  # the one in which XGBoost's estimators name their type
_INTEGERS = """left_children right_children split_indices default_left split_type categories categories_nodes
    categories_sizes""".split()
_FLOATS = ("split_conditions", "loss_changes", "sum_hessian")
_NOT_IN_C_STRINGS = re.compile(r"[\x00\ud800-\udfff]")
_NOT_IN_JSON = re.compile(r"[\x01-\x08\x0b\x0c\x0e-\x1f]")  # XGBoost decodes no escape of these


def read_model(source: ModelFile) -> BoostedModel:
    contents, name = contents_of(source)
    with reading(name):
        require(not contents.startswith(b"PK"), "it is not in XGBoost's format. Try gpuboost.load")
        require(
            contents[:256].lstrip().startswith(b"{"),
            "it is neither JSON nor UBJSON. If it is a pickle or of XGBoost's old binary format, load it in "
            "the XGBoost that wrote it, and call save_model with a name that ends in .json",
        )
        document = ubjson.parse(contents)
        _, attributes = to_settings({"params": {}, "attributes": document["learner"].get("attributes", {})})
        if (text := attributes.pop(_EXACT, None)) is None:
            return _with_old_note(read_document(document))
        exact = _from_attribute(text)
        model = to_model(exact["model"])
        if exact["digest"] != _digest(document):  # XGBoost keeps attributes as it trains, slices or renames
            model = replace(read_document(document), classes=model.classes)
        return replace(model, attributes=attributes)


def _with_old_note(model: BoostedModel) -> BoostedModel:
    """The estimators of XGBoost 1 noted their labels and `missing`, which the model itself lacks."""
    note = json.loads(model.attributes.get(_NOTE, "{}"))
    if (missing := note.get("missing")) is not None and not np.isnan(missing := float(missing)):
        schema, params = model.schema._replace(missing=missing), {**model.params, "missing": missing}
        model = replace(model, schema=schema, params=params)
    labels = of_type(note.get("_le", note).get("classes_", []), list, "classes_")
    is_numbers = set(map(type, labels)) <= {bool, int, float}
    require(is_numbers or set(map(type, labels)) == {str}, "classes_ is neither numbers nor text")
    if len(labels) > 1 and repr(labels) != repr(list(range(len(labels)))):
        model = replace(model, classes=np.array(labels, None if is_numbers else object))
    return model


def read_booster(booster: Any, missing: float | None) -> BoostedModel:
    """The model in one of XGBoost's own Boosters, with the parameters that its file lacks."""
    given, model = canonical({"missing": missing}), read_model(booster.save_raw("ubj"))
    changes = changes_in(json.loads(booster.save_config()), model.params)
    own = {name: changes[name] for name in changes.keys() - {"eval_metric", *OF_THE_MACHINE, *OF_THE_MODEL}}
    return replace(model, schema=model.schema._replace(**given), params={**own, **model.params, **given})


def write_model(model: BoostedModel, path: AnyPath, categories: str) -> None:
    write_file(
        path, model_bytes(model, "json" if Path(path).suffix.lower() == ".json" else "ubj", categories)
    )


def model_bytes(model: BoostedModel, raw_format: str, categories: str) -> bytes:
    is_text = check_choice("raw_format", raw_format, ["ubj", "json"]) == "json"
    names_categories = check_choice("categories", categories, ["values", "codes"]) == "values"
    document = write_document(model, names_categories)
    _check_texts(document["learner"], is_text)
    params = {name: value for name, value in model.params.items() if name not in OF_THE_MACHINE}
    exact = of_model(replace(model, params=params, attributes={}))
    document["learner"]["attributes"][_EXACT] = _as_attribute({"model": exact, "digest": _digest(document)})
    for caveat in caveats(model, names_categories):
        warn(model.params, f"{caveat} gpuboost itself reads the file back exactly.")
    return ubjson.to_text(document) if is_text else ubjson.to_binary(document)


def _check_texts(learner: Mapping[str, Any], is_text: bool) -> None:
    """Refuse what XGBoost would refuse, or read as another text."""
    texts = [("feature name", name, name) for name in learner["feature_names"]]
    texts += [("attribute", key, key + text) for key, text in learner["attributes"].items()]
    for what, name, text in texts:
        if found := _NOT_IN_C_STRINGS.search(text):
            where, remedy = "any file", "use gpuboost.save"
        elif is_text and (found := _NOT_IN_JSON.search(text)):
            where, remedy = "JSON", 'save as ".ubj"'
        else:
            continue
        raise ValueError(
            f"The {what} {name!r} holds {found[0]!r}, which XGBoost cannot read from {where}. Remove that "
            f"character, or {remedy}."
        )


def with_estimator_note(model: BoostedModel, kind: str | None, evals_result: dict[str, Any]) -> BoostedModel:
    note = {"_estimator_type": kind, "gpuboost": _as_attribute({"evals_result": evals_result})}
    return replace(model, attributes={**model.attributes, _NOTE: json.dumps(note)})


def split_estimator_note(model: BoostedModel) -> tuple[BoostedModel, str | None, dict[str, Any]]:
    """The arguments of `with_estimator_note`, as far as the estimator that wrote the file gave them."""
    attributes = dict(model.attributes)
    with reading("the estimator's part of the model"):
        note = json.loads(attributes.pop(_NOTE, "{}"))
        kind = note.get("_estimator_type")
        log = _from_attribute(note["gpuboost"])["evals_result"] if "gpuboost" in note else {}
        return replace(model, attributes=attributes), kind, of_type(log, dict, "evals_result")


def _as_attribute(contents: Any) -> str:
    archive.write(file := io.BytesIO(), contents)
    return base64.b64encode(file.getbuffer()).decode()


def _from_attribute(text: str) -> Any:
    return archive.read(base64.b64decode(text, validate=True))


def _digest(document: Mapping[str, Any]) -> str:
    """A hash of what a document predicts by, whoever wrote it. Files hold it, so it must not change."""
    learner = document["learner"]
    sizes = [integer_setting(learner["learner_model_param"], name) for name in ("num_feature", "num_class")]
    settings = [learner["objective"]["name"], learner["feature_names"], sizes]
    digest = hashlib.sha256(json.dumps(settings).encode())
    for values in _digested(learner):
        digest.update(np.append(len(values), np.nan_to_num(values) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _digested(learner: Mapping[str, Any]) -> Iterator[np.ndarray]:
    booster = learner["gradient_booster"]
    body = booster.get("gbtree", booster)["model"]
    # XGBoost repeats a single base score for every output.
    scores = floats(list_setting(learner["learner_model_param"]["base_score"]), "base_score")
    yield scores[:1] if len(set(scores)) == 1 else scores
    yield floats(body.get("weights", []), "weights")
    yield floats(booster.get("weight_drop", body.get("weight_drop", [])), "weight_drop")
    yield integers(body.get("tree_info", []), "tree_info")
    for tree in body.get("trees", []):
        yield from (integers(tree.get(name, []), name) for name in _INTEGERS)
        yield from (floats(tree.get(name, []), name) for name in _FLOATS)
