"""XGBoost's JSON and UBJSON. `files` and `config` are the ways in; each part is both read and written."""
