"""To be deleted."""

from gpuboost.data.inference import BatchSummary as Survey
from gpuboost.data.inference import infer_schema as survey_all

__all__ = ["Survey", "survey_all"]
