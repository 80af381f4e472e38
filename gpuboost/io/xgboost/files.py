"""XGBoost's model files, JSON and UBJSON.

They hold float32, and few parameters. So those written here also carry the exact model in an attribute.
"""

import base64
import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.io import archive
from gpuboost.io.booster_records import of_model, to_model, to_settings
from gpuboost.io.checks import reading, require
from gpuboost.io.files import AnyPath, write_file
from gpuboost.io.xgboost import ubjson
from gpuboost.io.xgboost.digest import digest_of
from gpuboost.io.xgboost.reader import read_document
from gpuboost.io.xgboost.writer import caveats, write_document
from gpuboost.training.config import warn
from gpuboost.training.params import check_choice
from gpuboost.training.xgb.model import BoostedModel

ModelFile: TypeAlias = AnyPath | bytes | bytearray | memoryview

_EXACT = "gpuboost"
OF_THE_MACHINE = ("device", "n_jobs")


def is_model_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview)


def contents_of(source: ModelFile) -> tuple[bytes, str]:
    """The bytes, and what to call them in a message."""
    if not is_model_file(source):
        raise TypeError(f"Expected the path of a model file or its bytes, got {type(source).__name__}.")
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "the model"
    return Path(source).expanduser().read_bytes(), os.fspath(source)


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
            return read_document(document)
        exact = from_attribute(text)
        model = to_model(exact["model"])
        if exact["digest"] != digest_of(document):  # XGBoost keeps attributes as it trains, slices or renames
            model = replace(read_document(document), classes=model.classes)
        return replace(model, attributes=attributes)


def write_model(model: BoostedModel, path: AnyPath, categories: str) -> None:
    write_file(
        path, model_bytes(model, "json" if Path(path).suffix.lower() == ".json" else "ubj", categories)
    )


def model_bytes(model: BoostedModel, raw_format: str, categories: str) -> bytes:
    is_text = check_choice("raw_format", raw_format, ["ubj", "json"]) == "json"
    names_categories = check_choice("categories", categories, ["values", "codes"]) == "values"
    document = write_document(model, names_categories)
    params = {name: value for name, value in model.params.items() if name not in OF_THE_MACHINE}
    exact = of_model(replace(model, params=params, attributes={}))
    document["learner"]["attributes"][_EXACT] = as_attribute({"model": exact, "digest": digest_of(document)})
    for caveat in caveats(model, names_categories):
        warn(model.params, f"{caveat} gpuboost itself reads the file back exactly.")
    return ubjson.to_text(document) if is_text else ubjson.to_binary(document)


def as_attribute(contents: Any) -> str:
    archive.write(file := io.BytesIO(), contents)
    return base64.b64encode(file.getbuffer()).decode()


def from_attribute(text: str) -> Any:
    return archive.read(base64.b64decode(text, validate=True))
