"""Friedman's gradient boosting: CART trees fitted to negative gradients, with a line search in each leaf."""

from gpuboost.training.cart.gbdt.loop import Booster, Progress
from gpuboost.training.cart.gbdt.losses import BoostingLoss, choose_loss
from gpuboost.training.cart.gbdt.settings import Schedule, read_schedule

__all__ = ["Booster", "BoostingLoss", "Progress", "Schedule", "choose_loss", "read_schedule"]
