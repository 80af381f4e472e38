"""XGBoost's model files, JSON and UBJSON.

They hold float32, and few parameters. So those written here also carry the exact model in an attribute.
"""

import base64
import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.formats import archive, records, ubjson
from gpuboost.formats.atomic import AnyPath, write_file
from gpuboost.formats.checks import reading, require
from gpuboost.model import Ensemble
from gpuboost.native.config import warn
from gpuboost.native.model import BoostedModel
from gpuboost.native.records import of_model, to_model
from gpuboost.native.xgboost_reader import read_document
from gpuboost.native.xgboost_writer import caveats, write_document
from gpuboost.training.params import check_choice

ModelFile: TypeAlias = AnyPath | bytes | bytearray | memoryview

_EXACT = "gpuboost"
_OF_THE_MACHINE = ("device", "n_jobs")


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
        model = read_document(ubjson.parse(contents))
        attributes = dict(model.attributes)
        if (text := attributes.pop(_EXACT, None)) is not None:
            exact = to_model(from_attribute(text))
            # XGBoost keeps attributes while it adds rounds, slices or renames.
            model = exact if _facts(read_document(write_document(exact))) == _facts(model) else model
        return replace(model, attributes=attributes)


def write_model(model: BoostedModel, path: AnyPath, categories: str) -> None:
    write_file(
        path, model_bytes(model, "json" if Path(path).suffix.lower() == ".json" else "ubj", categories)
    )


def model_bytes(model: BoostedModel, raw_format: str, categories: str) -> bytes:
    is_text = check_choice("raw_format", raw_format, ["ubj", "json"]) == "json"
    document = write_document(model, check_choice("categories", categories, ["values", "codes"]) == "values")
    params = {name: value for name, value in model.params.items() if name not in _OF_THE_MACHINE}
    exact = of_model(replace(model, params=params, attributes={}))
    document["learner"]["attributes"][_EXACT] = as_attribute(exact)
    for caveat in caveats(model):
        warn(model.params, f"{caveat} gpuboost itself reads the file back exactly.")
    return ubjson.to_text(document) if is_text else ubjson.to_binary(document)


def as_attribute(contents: Any) -> str:
    archive.write(file := io.BytesIO(), contents)
    return base64.b64encode(file.getbuffer()).decode()


def from_attribute(text: str) -> Any:
    return archive.read(base64.b64decode(text, validate=True))


def _facts(model: BoostedModel) -> list[Any]:
    """What decides the predictions, in a form that can be compared."""
    learned = model.learned
    parts = records.of_trees(learned) if isinstance(learned, Ensemble) else records.of_linear(learned)
    return [
        model.objective.name,
        model.schema.feature_names,
        *(str(part) if isinstance(part, int) else part.tobytes() for part in parts.values()),
    ]
