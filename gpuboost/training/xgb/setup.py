"""What comes before the first round: the checks on the host, and the choice of a backend."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuboost.backends import Backend, open_backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.new_categories import extended_by_table
from gpuboost.data.targets import check_size
from gpuboost.model.linear import LinearModel
from gpuboost.training.config import n_jobs_of
from gpuboost.training.objectives import Objective
from gpuboost.training.params import type_name
from gpuboost.training.xgb.binned import weighted_part
from gpuboost.training.xgb.evaluation import UnreadTotals, check_extremes, choose_metrics
from gpuboost.training.xgb.features import with_codes_of
from gpuboost.training.xgb.model import BoostedModel, default_objective, leaves_only, objective_of
from gpuboost.training.xgb.params import BoostingParams

_CUSTOM_BASE_SCORE = 0.5  # XGBoost's


class Matrix:
    """What a Trainer sees of a DMatrix: a dataset, which the user's code may replace between rounds."""

    _max_bin: int | None = None
    _is_temporary = False  # no one will train on it again, so its bins need not outlast training

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    @property
    def _has_weights(self) -> bool:
        return self._dataset.weights is not None


def dataset_of(matrix: Any, name: str) -> Dataset:
    if not isinstance(matrix, Matrix):
        remedy = " Booster.inplace_predict takes a table as it is." * (name == "data")
        raise TypeError(f"{name} must be a gpuboost.DMatrix, got {type_name(matrix)}.{remedy}")
    return matrix._dataset


class Setup:
    """A model to start from, and the rows and parameters to train it with, all checked."""

    # These hold for a custom objective, which alone knows what the labels and weights mean.
    noise_gain = 1e-6  # a gain up to this is taken for rounding noise
    finest_shift = 126  # small statistics need not be resolved below 2 ** -finest_shift

    def __init__(
        self, settings: Mapping[str, Any], earlier: BoostedModel | None, dtrain: Matrix, is_custom: bool
    ) -> None:
        self.given, self.is_custom = dataset_of(dtrain, "dtrain"), is_custom
        settings = {"objective": default_objective(settings), **with_max_bin(settings, dtrain._max_bin)}
        if self.given.feature_weights is not None:
            settings["feature_weights"] = self.given.feature_weights.tolist()
        whole = self.given.with_missing(settings.get("missing"))
        if earlier is None:
            whole.refuse_doubt()
            schema, n_targets = whole.table.schema("Booster"), settings.get("num_target", whole.n_targets)
        else:
            earlier = earlier.with_categories(extended_by_table(earlier.schema, whole.table))
            schema, n_targets = with_codes_of(whole, earlier.schema), earlier.n_targets
            whole = whole.conformed(schema, "dtrain")
        self.objective = objective = objective_of(settings, n_targets)
        self.metrics = choose_metrics(settings, objective)

        self.whole = whole  # with the rows of weight 0
        self.dataset = whole.checked(needs_labels=not is_custom)  # the rows and weights that training uses
        self.params, self.has_all_rows = BoostingParams.of(settings), True
        self.given_weights, base_score = self.dataset.weights, self.params.base_score
        if is_custom:
            base_score = _CUSTOM_BASE_SCORE if base_score is None else base_score
        else:
            part = weighted_part(self.dataset)
            objective.check_labels(part)
            self.has_all_rows, self.given_weights = part is self.dataset, part.weights
            self.dataset = replace(part, weights=objective.training_weights(part))
            lightest, heaviest = check_extremes(self.dataset)

        if earlier is not None and earlier.n_rounds:
            self.start = replace(earlier, schema=schema, params=settings)
        else:
            untrained = LinearModel.untrained if self.params.booster == "gblinear" else leaves_only
            learned = untrained(schema.n_features, objective.base_scores(self.dataset, base_score))
            self.start = BoostedModel(schema, learned, settings, n_targets)
        if not is_custom:
            self._choose_precision(lightest, heaviest)

    def _choose_precision(self, lightest: float, heaviest: float) -> None:
        """From the least and the greatest weight."""
        dataset, objective = self.dataset, self.objective
        gradient_size = dataset.comm.highest(objective.gradient_size(dataset, self.start.learned.base_scores))
        check_size("The largest weighted distance of y from base_score", heaviest * gradient_size, "y")
        # XGBoost ignores a gain up to 1e-6, and so cannot fit small labels. This floor shrinks with them.
        self.noise_gain = 1e-6 * min(1.0, heaviest * gradient_size**2)
        self.finest_shift = objective.gradient_bits + 1 - math.frexp(lightest)[1]


class SharedBackend:
    """A backend that stays open until the outermost `with` block ends. It can then be entered again."""

    def __init__(self, setup: Setup) -> None:
        values, self.hardware = setup.whole.table.values, hardware_of(setup.start.params)
        n_cells = values.size * len(setup.whole) // len(values) * setup.objective.n_outputs
        table = None if setup.params.booster == "gblinear" else values  # whose devices agree only to rounding
        self.backend, self._depth = open_backend(*self.hardware, n_cells, table), 0

    def __enter__(self) -> Backend:
        if self._depth == 0:
            self.backend.__enter__()
            self.unread = UnreadTotals(self.backend)  # of all its trainers, so that one wait serves all
        self._depth += 1
        return self.backend

    def __exit__(self, *exception: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            del self.unread
            self.backend.__exit__(*exception)


def hardware_of(settings: Mapping[str, Any]) -> tuple[str | None, int]:
    return settings.get("device"), n_jobs_of(settings)


def require_room(
    backend: Backend, n_values: int, max_bin: int, n_rows: tuple[int, int], objective: Objective
) -> None:
    """For bins, and for the rows to train on and to watch. Histograms adapt to the memory that is left."""
    n_bytes = n_values * (2 if max_bin <= 256 else 4)
    n_bytes += n_rows[0] * (8 + objective.bytes_per_row + 16 * objective.n_outputs)
    n_bytes += n_rows[1] * 8 * objective.n_outputs
    remedy = "Use fewer rows or columns" + (", lower max_bin to 256" if max_bin > 256 else "")
    backend.require_memory(n_bytes, remedy)


def with_max_bin(params: Mapping[str, Any], max_bin: int | None) -> dict[str, Any]:
    params = dict(params)
    if max_bin is not None and params.setdefault("max_bin", max_bin) != max_bin:
        raise ValueError(f"max_bin is {params['max_bin']}, but the QuantileDMatrix was given {max_bin}.")
    return params
