"""XGBoost-style boosting: the trainer, and the boosters that do one round each."""
