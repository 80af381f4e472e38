"""A fitted model as importances, SHAP values, text, tables and pictures.

Every family shows itself as a `view.ModelView`, from which all but `contributions` work.
"""
