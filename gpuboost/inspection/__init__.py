"""A fitted model as importances, text, tables and pictures. `methods.py` is the way in."""
