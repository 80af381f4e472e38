"""XGBoost's scikit-learn estimators for classes and values."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from gpuboost.backends import Backend
from gpuboost.backends.arrays import to_host
from gpuboost.backends.layout import Array
from gpuboost.data.reading import Targets, class_labels
from gpuboost.data.targets import read_classes, read_columns, read_known_classes
from gpuboost.estimators.base import Classifier, Regressor, labels_of
from gpuboost.estimators.persistence import checked_classes
from gpuboost.estimators.xgb_base import XGBModel
from gpuboost.native.booster import Booster
from gpuboost.training.params import check_tree_count
from gpuboost.training.xgb.model import BoostedModel

_BINARY_OBJECTIVES = ("binary:logistic", "binary:logitraw", "binary:hinge", "reg:logistic")
_FOREST_DEFAULTS = {"learning_rate": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "reg_lambda": 1e-5}


def likeliest_codes(scores: Array) -> Array:
    """Each row's index in `classes_`, from raw scores, (n_outputs, n_rows)."""
    return (scores[0] > 0).astype("int64") if len(scores) == 1 else scores.argmax(axis=0)


def for_classes(settings: dict[str, Any], n_classes: int) -> dict[str, Any]:
    """The objective and num_class that suit a classifier's labels."""
    name = settings["objective"]
    # As in XGBoost, the default also stands for softmax where there are more classes.
    name = "multi:softprob" if name == "binary:logistic" and n_classes > 2 else name
    if name.startswith("multi:"):
        if settings.get("num_class", n_classes) != n_classes:
            raise ValueError(f"num_class is {settings['num_class']}, but y has {n_classes} classes.")
        return {"objective": name, "num_class": n_classes}
    if name not in _BINARY_OBJECTIVES or n_classes > 2:
        allowed = ["multi:softprob", "multi:softmax", *(_BINARY_OBJECTIVES if n_classes == 2 else ())]
        raise ValueError(f"For {n_classes} classes, objective must be one of {allowed}, got {name!r}.")
    return {"objective": name} | ({"num_class": 0} if settings.get("num_class") == 2 else {})


class XGBClassifier(Classifier, XGBModel):
    __doc__ = f"""A classifier for two or more classes, whose labels may be of any type.

    y may also be a table of 0 and 1, with a column for each of several labels.

    {XGBModel.__doc__}classes_ : ndarray
        The sorted labels.
    n_classes_ : int
    """

    _defaults = {"objective": "binary:logistic"}  # noqa: RUF012
    classes_: np.ndarray

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict_proba(
        self,
        X: Any,
        *,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: tuple[int, int] | None = None,
        ntree_limit: int | None = None,
    ) -> Array:
        """Probabilities in the order of `classes_`, or of each label. The rounds are as for `predict`."""
        rounds = self._rounds(iteration_range, ntree_limit)
        return self._predict(
            X, self._model.objective.class_probabilities, validate_features, base_margin, rounds
        )

    def get_xgb_params(self) -> dict[str, Any]:
        params = super().get_xgb_params()
        return params | for_classes(params, len(self.classes_)) if self.__sklearn_is_fitted__() else params

    def _read_labels(self, y: Any, n_rows: int, name: str, earlier: Any) -> Targets:
        y = y if y is None or np.ma.is_masked(y) else np.asarray(to_host(y))
        if np.ndim(y) == 2 and y.shape[1] > 1:
            if not np.isin(labels := read_columns(y, n_rows, "y"), [0, 1]).all():
                raise ValueError("With several columns, y must hold only 0 and 1.")
            return labels, [np.arange(2).astype(y.dtype)] * y.shape[1]
        if earlier is None:
            return class_labels(y, n_rows, name)
        classes = _classes_of(earlier, y, n_rows)  # a later batch may lack some
        return read_known_classes(y, n_rows, classes, name), [classes]

    def _settings_for(self, settings: dict[str, Any], classes: Any) -> dict[str, Any]:
        return settings | for_classes(settings, len(classes))

    def _finish_prediction(self, backend: Backend, scores: Array) -> Array:
        codes = likeliest_codes(scores) if self._model.n_targets == 1 else (scores.T > 0).astype("int64")
        return labels_of(codes, self.classes_, backend)


class XGBRegressor(Regressor, XGBModel):
    __doc__ = f"""A regressor for one target or several. By default it minimises squared error.

    {XGBModel.__doc__}"""

    _defaults = {"objective": "reg:squarederror"}  # noqa: RUF012

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _Forest(XGBModel):
    """One round of `n_estimators` parallel trees."""

    def _settings(self) -> dict[str, Any]:
        settings = _FOREST_DEFAULTS | super()._settings()
        if settings.get("early_stopping_rounds") or "num_parallel_tree" in settings:
            raise ValueError(
                f"{type(self).__name__} grows n_estimators trees in one round, so it takes neither "
                "early_stopping_rounds nor num_parallel_tree."
            )
        check_tree_count("n_estimators", int(settings["n_estimators"]))
        return settings | {"n_estimators": 1, "num_parallel_tree": settings["n_estimators"]}

    def _sizes_of(self, model: BoostedModel) -> dict[str, Any]:
        return {"n_estimators": model.num_parallel_tree, "num_parallel_tree": None}


class XGBRFClassifier(_Forest, XGBClassifier):
    """XGBoost's random forest: an XGBClassifier that averages `n_estimators` trees in a single round.

    Its defaults are learning_rate=1, subsample=0.8, colsample_bynode=0.8 and reg_lambda=1e-5.
    """


class XGBRFRegressor(_Forest, XGBRegressor):
    """The regressor that goes with XGBRFClassifier."""


def _classes_of(earlier: Any, y: Any, n_rows: int) -> np.ndarray:
    """A model may know only how many classes there are. Unless y shows them all, they are 0, 1 and so on."""
    if hasattr(earlier, "classes_"):
        return earlier.classes_
    model = Booster(model_file=earlier).model
    if model.classes is not None:
        return checked_classes(model.classes, Booster.of(model))
    n_classes, found = max(model.learned.n_outputs, 2), read_classes(y, n_rows, least=1)[0]
    return found if len(found) == n_classes else np.arange(n_classes)
