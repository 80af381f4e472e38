"""The parts of XGBoost's model document: columns, objective and trees, each in both directions."""
