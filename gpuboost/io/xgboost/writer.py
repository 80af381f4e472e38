"""A boosted model as XGBoost's model document, and what XGBoost will read differently."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.io import translation
from gpuboost.io.translation import columns_named
from gpuboost.io.xgboost.columns import write_categories
from gpuboost.io.xgboost.numbers import to_float32
from gpuboost.io.xgboost.objective import read_base_scores, write_base_scores, write_objective
from gpuboost.io.xgboost.tree_writer import write_trees
from gpuboost.model import Ensemble
from gpuboost.model.linear import LinearModel
from gpuboost.training.xgb.features import names_of, types_of
from gpuboost.training.xgb.model import BoostedModel

VERSION = [3, 1, 0]  # the first with categories' values, and with a base score for each output
_NEGLIGIBLE = 1e-6
_MOST_OWN_CODES = 2**20  # in XGBoost, a split has a bit for each code up to its highest


def write_document(model: BoostedModel, names_categories: bool) -> dict[str, Any]:
    schema, learned, objective = model.schema, model.learned, model.objective
    sizes, names = write_sizes(model), names_of(schema) or []
    shortfall = learned.base_scores - read_base_scores(sizes["base_score"], objective)
    if isinstance(learned, LinearModel):
        weights = to_float32(np.vstack([learned.weights.T, _bias(learned, schema) + shortfall]).ravel())
        booster = {"name": "gblinear", "model": {"boosted_rounds": learned.n_rounds, "weights": weights}}
    else:
        booster = {"name": "gbtree", "model": _gbtree(_raised(learned, shortfall), model, names_categories)}
    return {
        "learner": {
            "attributes": dict(model.attributes),
            "feature_names": names if len(set(names)) == len(names) else [],  # 1 and "1" are alike as text
            "feature_types": types_of(schema) or [],
            "gradient_booster": booster,
            "learner_model_param": sizes,
            "objective": write_objective(objective),
        },
        "version": VERSION,
    }


def write_sizes(model: BoostedModel) -> dict[str, str]:
    learned, n_classes = model.learned, model.objective.params.num_class
    base_scores = learned.base_scores[: 1 if isinstance(learned, LinearModel) else None]
    return {
        "base_score": write_base_scores(base_scores, model.objective),
        "boost_from_average": "0",
        "num_class": str(n_classes if n_classes > 1 else 0),
        "num_feature": str(model.schema.n_features),
        "num_target": str(1 if n_classes > 1 else learned.n_outputs),
    }


def caveats(model: BoostedModel, names_categories: bool) -> Iterator[str]:
    """The ways in which XGBoost's predictions will differ, or its input has to."""
    schema, trees = model.schema, model.learned
    if not np.isnan(missing := model.params.get("missing", schema.missing)):
        yield f"XGBoost's files do not hold missing={missing:g}. Give it to XGBoost with the data."
    if not isinstance(trees, Ensemble):
        yield from translation.number_caveats(None, schema, "XGBoost", is_float32=True)
        if schema.categories:
            yield f"XGBoost must be given {columns_named(schema, schema.categories)} as codes."
        return
    yield from translation.number_caveats(trees, schema, "XGBoost", is_float32=True)
    nameless = schema.categories.keys() - {*_named(schema), *_own_codes(schema), *schema.coded}
    if names_categories and (nameless := nameless & translation.split_columns(trees)):
        yield (
            "XGBoost knows categories only as text or integers of a categorical type, or as plain numbers "
            f"from 0 to {_MOST_OWN_CODES - 1:,}. Give it {columns_named(schema, nameless)} as codes, which "
            "are the places in categories_."
        )
    reads_zero = schema.was_sparse and not schema.absent_is_missing and missing != 0
    if reads_zero and not translation.sends_zero_with_missing(trees, schema):
        yield (
            "XGBoost reads an absent entry of a sparse matrix as missing, but this model reads it as 0, and "
            "sends the two different ways. Give XGBoost dense input."
        )


def _bias(model: LinearModel, schema: Schema) -> np.ndarray:
    return model.bias - sum(origin * model.weights[:, column] for column, origin in schema.origins.items())


def _raised(trees: Ensemble, shortfall: np.ndarray) -> Ensemble:
    """The first trees make up for a base score that float32 holds poorly, as a probability near 1 is."""
    extra, n_first = np.zeros(trees.n_trees), min(trees.n_outputs, trees.n_trees)
    is_felt = abs(shortfall) > _NEGLIGIBLE * np.maximum(1, abs(trees.base_scores))
    extra[:n_first] = (shortfall * is_felt)[:n_first]
    return replace(trees, value=trees.value + extra[trees.tree_of_nodes()])


def _gbtree(trees: Ensemble, model: BoostedModel, names_categories: bool) -> dict[str, Any]:
    schema = model.schema
    own, named = (_own_codes(schema), _named(schema)) if names_categories else ({}, {})
    counts = {column: len(values) for column, values in schema.categories.items()}
    # The categories that no row had come last, and must go as missing values do.
    codes = own | {
        column: np.arange(counts[column]) for column in named if len(named[column]) > counts[column]
    }
    trees = translation.without_origins(trees, schema)
    trees = translation.by_value(trees, codes) if codes else trees
    if named:  # XGBoost wants the values of all categorical columns, or of none
        counts |= {column: int(values.max(initial=0)) + 1 for column, values in own.items()}
        named = {column: np.arange(n) for column, n in counts.items()} | named
    return {"cats": write_categories(named, schema.n_features)} | write_trees(trees, model.num_parallel_tree)


def _named(schema: Schema) -> dict[int, np.ndarray]:
    """The categories that XGBoost will match by value. It refuses a frame that declares any other."""
    named = {}
    for column, values in schema.categories.items():
        is_text = values.dtype.kind == "U"
        if is_text or (values.dtype.kind in "iu" and column in schema.declared):
            declared = schema.declared.get(column, values).astype(str if is_text else values.dtype)
            named[column] = np.append(values, np.setdiff1d(declared, values))
    return named


def _own_codes(schema: Schema) -> dict[int, np.ndarray]:
    """The categories that XGBoost will take for codes, because they come as plain numbers."""
    return {
        column: values.astype(np.int32)
        for column, values in schema.categories.items()
        if values.dtype.kind in ("bf" if column in schema.declared else "bfiu") and column not in schema.coded
        if ((values >= 0) & (values < np.float64(_MOST_OWN_CODES))).all() and not (values % 1).any()
    }
