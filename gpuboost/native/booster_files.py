"""A Booster's ways to and from files and pickles."""

import json
from dataclasses import replace
from typing import Any

from gpuboost.io import records
from gpuboost.io.checks import reading
from gpuboost.io.files import AnyPath, ModelFile, is_model_file
from gpuboost.io.pickles import Picklable
from gpuboost.io.records import Record
from gpuboost.io.xgboost import files
from gpuboost.io.xgboost.config import changes_in, write_config
from gpuboost.training.params import type_name
from gpuboost.training.xgb.model import BoostedModel
from gpuboost.training.xgb.trainer import Trainer


class BoosterFiles(Picklable):
    _trainer: Trainer

    def save_model(self, fname: AnyPath, *, categories: str = "values") -> None:
        """Write XGBoost's JSON if the name ends in ".json", else its UBJSON. The write is atomic.

        It warns of anything that XGBoost would read differently. `load_model` loses nothing either way.
        `categories="codes"` is for Treelite and XGBoost before 3.1, which cannot match categories by value.
        """
        files.write_model(self._trainer.model, fname, categories)

    def save_raw(self, raw_format: str = "ubj", *, categories: str = "values") -> bytearray:
        """What `save_model` writes, as "ubj" or "json"."""
        return bytearray(files.model_bytes(self._trainer.model, raw_format, categories))

    def load_model(self, fname: ModelFile) -> None:
        """Become the model in a file of XGBoost's format, or in its bytes. Parameters that you set stay."""
        model, trainer = files.read_model(fname), self._trainer
        names = (trainer.given | {*files.OF_THE_MACHINE}) - {*files.OF_THE_MODEL}
        kept = {name: value for name, value in trainer.params.items() if name in names}
        if trainer.params.get("objective", model.objective.name) != model.objective.name:
            kept.pop("scale_pos_weight", None)
        self._become(replace(model, params={**model.params, **kept}))
        self._trainer.given &= kept.keys()

    def _become(self, model: BoostedModel) -> None:
        given, self._trainer = self._trainer.given, Trainer(model)
        self._trainer.given = given

    def save_config(self) -> str:
        """The parameters, defaults included, as JSON in XGBoost's layout."""
        return json.dumps(write_config(self._trainer.params, self._trainer.settled()))

    def load_config(self, config: str) -> None:
        """Take the parameters in what `save_config` returned, here or in XGBoost."""
        with reading("the configuration"):
            changes = changes_in(json.loads(config), self._trainer.params)
        self._trainer.set_params(changes)

    def _recorded_attributes(self) -> set[str]:
        return {"_trainer"}

    def _record(self) -> Record:
        trainer = self._trainer
        if trainer.settled() is None:
            return {"params": dict(trainer.params), "attributes": dict(trainer.attributes)}
        return records.of_model(trainer.model)

    def _restore(self, record: Record) -> None:
        model = records.to_model(record) if record.keys() - {"params", "attributes"} else None
        self._trainer = trainer = Trainer(model)
        trainer.params, trainer.attributes = records.to_settings(record)
        trainer.given = set(trainer.params if model is None else ())


def model_of(source: Any) -> BoostedModel:
    """The model in a file or its bytes, or in a Booster or an estimator of gpuboost's or XGBoost's."""
    missing = getattr(source, "missing", None)
    source = source.get_booster() if hasattr(source, "get_booster") else source
    if isinstance(source, BoosterFiles):
        return source._trainer.model
    if isinstance(source, BoostedModel):
        return source
    if is_model_file(source):
        return files.read_model(source)
    if hasattr(source, "save_raw"):
        return files.read_booster(source, missing)
    raise TypeError(f"Expected a Booster, an XGB estimator or a model file, got {type_name(source)}.")
