"""What each family of estimators learns in `fit`, as a record and back. Files and pickles hold the same."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier

from gpuboost.data.limits import MAX_ROWS
from gpuboost.data.schema import Schema
from gpuboost.io import records
from gpuboost.io.checks import array, count, of_type, require
from gpuboost.io.pickles import Picklable, default_arguments
from gpuboost.io.records import Record
from gpuboost.model import Ensemble
from gpuboost.native.booster import Booster
from gpuboost.training.cart.forest import Bootstrap
from gpuboost.training.cart.gbdt import Progress
from gpuboost.training.cart.losses import choose_loss


class Family(NamedTuple):
    record: Callable[[Any], Record]
    restore: Callable[[Any, Record], None]  # it checks the record
    attributes: str  # the names of those that `restore` sets, beside the ones that all families have


class Recorded(Picklable):
    """An estimator that its `_family` records. A parameter that its pickle lacks gets its default."""

    _family: ClassVar[Family]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(default_arguments(type(self)))
        super().__setstate__(state)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _record(self: Any) -> Record | None:
        return self._family.record(self) if self.__sklearn_is_fitted__() else None

    def _restore(self, record: Record | None) -> None:
        if record is not None:
            self._family.restore(self, record)

    def _recorded_attributes(self) -> list[str]:
        return f"_schema n_features_in_ device_ classes_ n_classes_ {self._family.attributes}".split()


def _of_cart(model: Any, trees: Ensemble, classes: list[np.ndarray], max_features: int) -> dict[str, Any]:
    return {
        "columns": records.of_columns(model._schema),
        "device": model.device_,
        "trees": records.of_trees(trees),
        "classes": classes,
        "max_features": max_features,
    }


class _Cart(NamedTuple):
    trees: Ensemble
    schema: Schema
    device: str
    classes: list[np.ndarray]  # of each target
    max_features: int


def _to_cart(model: Any, record: Record, has_vectors: bool = True) -> _Cart:
    schema = records.to_columns(record["columns"])
    trees, classes = records.to_trees(record["trees"], schema), [_classes(each) for each in record["classes"]]
    require(
        trees.n_trees
        and trees.value.ndim == 1 + has_vectors
        and trees.n_rows is not None
        and trees.impurity is not None,
        "its trees are not of the kind that this estimator grows",
    )
    require(bool(classes) == is_classifier(model), "it has classes only if it is no classifier")
    require(
        not (classes and has_vectors) or sum(map(len, classes)) == trees.n_outputs,
        "its leaves do not have a value for each class",
    )
    device = of_type(record["device"], str, "device")
    return _Cart(trees, schema, device, classes, count(record["max_features"], "max_features", 1))


def _classes(values: Any) -> np.ndarray:
    require(len(array(values, "classes", None, None)), "it has no classes")
    return np.asarray(values)


def _of_tree(model: Any) -> Record:
    return _of_cart(model, model.ensemble_, model._classes, model.max_features_)


def _to_tree(model: Any, record: Record) -> None:
    cart = _to_cart(model, record)
    require(cart.trees.n_trees == 1, f"it has {cart.trees.n_trees} trees")
    model.holding(*cart)


def _of_forest(model: Any) -> Record:
    draws, name = model._bootstrap, model._out_of_bag_name
    return _of_cart(model, model.ensemble_, model._classes, model._max_features) | {
        "seeds": model._keys,
        "n_rows": model._n_rows,
        "bootstrap": draws
        and {"n_draws": draws.n_draws, "weights": draws.weights, "balances_classes": draws.balances_classes},
        "out_of_bag": {"score": model.oob_score_, "values": getattr(model, name)}
        if name in vars(model)
        else None,
    }


def _to_forest(model: Any, record: Record) -> None:
    cart, n_rows = _to_cart(model, record), count(record["n_rows"], "n_rows", 1, MAX_ROWS)
    model._adopt(*cart[:-1])
    model._keys, model._n_rows = array(record["seeds"], "seeds", np.uint64, cart.trees.n_trees), n_rows
    model._max_features, model._members, model._bootstrap = cart.max_features, None, None
    if (draws := record["bootstrap"]) is not None:
        if (weights := draws["weights"]) is not None:
            weights = array(weights, "the rows' weights", np.float64, n_rows)
            require(
                ((weights >= 0) & (weights < np.inf)).all() and weights.any(), "a row's weight is invalid"
            )
            n_rows = int(np.count_nonzero(weights))
        n_draws = count(draws["n_draws"], "n_draws", 1)
        model._bootstrap = Bootstrap(n_draws, n_rows, weights, bool(draws["balances_classes"]))
    if (out_of_bag := record["out_of_bag"]) is not None:
        model.oob_score_ = out_of_bag["score"]
        setattr(model, model._out_of_bag_name, out_of_bag["values"])


def _of_adaboost(model: Any) -> Record:
    return _of_cart(model, model._grown_trees(), model._classes, model._max_features) | {
        "estimator": model.estimator_,
        "weights": model.estimator_weights_,
        "errors": model.estimator_errors_,
    }


def _to_adaboost(model: Any, record: Record) -> None:
    cart, weights = _to_cart(model, record), array(record["weights"], "weights", np.float64, None)
    require(len(weights) >= cart.trees.n_trees and np.isfinite(weights).all(), "a tree has no finite weight")
    require(
        len(cart.classes) == 1 or (not cart.classes and cart.trees.n_outputs == 1), "it has several targets"
    )
    model._mark_fitted(cart.schema, cart.device)
    model.estimator_ = of_type(record["estimator"], model._tree_type, "estimator")
    model.estimator_weights_ = weights
    model.estimator_errors_ = array(record["errors"], "errors", np.float64, len(weights))
    model._classes, model._max_features, model._members = cart.classes, cart.max_features, None
    model._adopt(cart.trees)


def _of_gradient_boosting(model: Any) -> Record:
    progress, classes = model._progress, [model.classes_] if is_classifier(model) else []
    return _of_cart(model, model.ensemble_, classes, model.max_features_) | {
        "loss": model._loss_name,
        "starts_from_zero": model._starts_from_zero,
        "tree_params": model._member_params,
        "steps": progress.steps,
        "losses": progress.history,
        "seed": progress.seed,
    }


def _to_gradient_boosting(model: Any, record: Record) -> None:
    trees, schema, device, classes, max_features = _to_cart(model, record, has_vectors=False)
    n_classes = len(classes[0]) if classes else None
    # alpha matters only to a fit, which chooses its loss anew.
    loss = choose_loss(record["loss"], n_classes, alpha=0.5)
    require(loss.n_outputs == trees.n_outputs and n_classes != 1, "its outputs do not suit its loss")
    progress = Progress(
        trees,
        array(record["steps"], "steps", np.float64, len(trees.left)),
        array(record["losses"], "losses", np.float64, trees.n_rounds, 3),
        count(record["seed"], "seed", 0, 2**63),
    )
    fitted = {
        "_loss": loss,
        "_loss_name": record["loss"],
        "_member_params": of_type(record["tree_params"], dict, "tree_params"),
        "_starts_from_zero": bool(record["starts_from_zero"]),
        "max_features_": max_features,
    } | ({"classes_": classes[0], "n_classes_": n_classes} if classes else {})
    model._adopt(progress, schema, device, fitted)


def _of_xgb(model: Any) -> Record:
    model._model  # noqa: B018 - this tells the Booster of a changed device or n_jobs
    return {
        "booster": model._Booster,
        "device": model.device_,
        "evals_result": model.evals_result_,
        "classes": vars(model).get("classes_"),
        "from_file": vars(model).get("_from_file"),
    }


def _to_xgb(model: Any, record: Record) -> None:
    booster = of_type(record["booster"], Booster, "booster")
    model._adopt(booster.model, of_type(record["evals_result"], dict, "evals_result"), record["device"])
    model._Booster = booster
    if record["from_file"] is not None:
        model._from_file = of_type(record["from_file"], dict, "from_file")
    if is_classifier(model):
        model.classes_ = checked_classes(record["classes"], booster)
        model.n_classes_ = len(model.classes_)


def count_classes(booster: Booster) -> int:
    return max(booster.model.learned.n_outputs, 2) if booster.model.n_targets == 1 else 2


def checked_classes(values: Any, booster: Booster) -> np.ndarray:
    return array(values, "classes", None, count_classes(booster))


_OF_VOTERS = """chosen_indices_ cluster_labels_ validation_scores_ validation_metric_ validation_indices_
    member_features_"""


def _of_clustered(model: Any) -> Record:
    return {
        "columns": records.of_columns(model._schema),
        "device": model.device_,
        "classes": model.classes_,
        "voters": model.estimators_,
    } | {name.removesuffix("_"): getattr(model, name) for name in _OF_VOTERS.split()}


def _to_clustered(model: Any, record: Record) -> None:
    schema, classes = records.to_columns(record["columns"]), _classes(record["classes"])
    voters = of_type(record["voters"], list, "voters")
    require(
        voters
        and all(
            (voter._model.ensemble.n_features, voter.n_classes_) == (schema.n_features, len(classes))
            for voter in voters
        ),
        "its voters have other columns or classes than it has",
    )
    model._mark_fitted(schema, record["device"])
    model.estimators_, model.classes_, model.n_classes_ = voters, classes, len(classes)
    model.__dict__.update({name: record[name.removesuffix("_")] for name in _OF_VOTERS.split()})


_AVERAGED = "ensemble_ _classes n_outputs_"
TREE = Family(_of_tree, _to_tree, f"{_AVERAGED} max_features_ _structure")
FOREST = Family(
    _of_forest,
    _to_forest,
    f"""{_AVERAGED} _keys _n_rows _max_features _members _bootstrap
    oob_score_ oob_decision_function_ oob_prediction_""",
)
ADABOOST = Family(
    _of_adaboost,
    _to_adaboost,
    "ensemble_ estimator_ estimator_weights_ estimator_errors_ _classes _max_features _members _shares",
)
GRADIENT_BOOSTING = Family(
    _of_gradient_boosting,
    _to_gradient_boosting,
    """ensemble_ _loss _loss_name _member_params _starts_from_zero max_features_ _progress _members
    n_estimators_ n_trees_per_iteration_ train_score_ oob_scores_ oob_improvement_ oob_score_""",
)
XGB = Family(_of_xgb, _to_xgb, "_Booster evals_result_ _hardware _from_file")
CLUSTERED = Family(_of_clustered, _to_clustered, f"estimators_ {_OF_VOTERS}")
