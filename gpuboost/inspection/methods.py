"""The methods by which a Booster, or an estimator of any family, is looked at."""

from typing import Any, TextIO

from gpuboost.inspection.dumps import as_frame, dump
from gpuboost.inspection.features import FilePath
from gpuboost.inspection.importances import importances, threshold_histogram
from gpuboost.inspection.view import ModelView
from gpuboost.io.files import write_text
from gpuboost.training.params import type_name


class Inspectable:
    """`fmap` is always the path of a feature map, whose lines are an index, a name and a type."""

    def get_score(self, fmap: FilePath = "", importance_type: str = "weight") -> dict[str, Any]:
        """The importance of each feature that some split uses, by name.

        "weight" counts its splits, "gain" and "cover" are their means, and "total_gain" and "total_cover"
        their sums. The linear booster has only "weight": a feature's weight, or a list with each output's.
        """
        view = self._view().named(fmap)
        used, scores = importances(view, importance_type)
        return dict(zip(map(view.features.name, used.tolist()), scores.tolist(), strict=True))

    def get_fscore(self, fmap: FilePath = "") -> dict[str, Any]:
        """How many splits use each feature."""
        return self.get_score(fmap)

    def get_split_value_histogram(
        self, feature: str, fmap: FilePath = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """A feature's thresholds in up to `bins` equal bins: each one's upper edge, and its count if any."""
        histogram = threshold_histogram(self._view().named(fmap), feature, bins)
        if not as_pandas:
            return histogram
        import pandas as pd

        return pd.DataFrame(histogram, columns=["SplitValue", "Count"])

    def get_dump(self, fmap: FilePath = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Each tree in XGBoost's "text" or "json" form. `with_stats` adds gains and covers."""
        return dump(self._view().named(fmap), with_stats, dump_format)

    def dump_model(
        self,
        fout: FilePath | TextIO,
        fmap: FilePath = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write `get_dump` to a path or an open file. It is for reading, and cannot be loaded."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            write_text(fout, "[\n" + ",\n".join(trees) + "\n]")
        else:
            write_text(fout, "".join(f"booster[{index}]:\n{tree}" for index, tree in enumerate(trees)))

    def trees_to_dataframe(self, fmap: FilePath = "") -> Any:
        """A pandas frame with a row for each split and for each value of a leaf, which is under "Gain"."""
        return as_frame(self._view().named(fmap))

    def _view(self) -> ModelView:
        raise NotImplementedError


def view_of(model: Any) -> ModelView:
    if not isinstance(model, Inspectable):
        raise TypeError(
            f"Expected one of gpuboost's estimators or a Booster, got {type_name(model)}. "
            "Of a pipeline or a search, pass the fitted estimator inside."
        )
    return model._view()
