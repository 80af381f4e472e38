"""Models and tables as bytes, with a module for each format. docs/formats.md describes them.

The formats are `archive` (gpuboost's own), `pickles`, `xgboost`, `onnx` and `dmatrix`. The first two hold the
same `records`. All of them read and write plain models, and know no estimator and no Booster.
"""
