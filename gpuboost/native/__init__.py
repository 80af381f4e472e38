"""XGBoost's own interface: DMatrix, Booster, train and cv."""
