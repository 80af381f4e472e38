"""Models as bytes: gpuboost's own archive, XGBoost's files and ONNX graphs. docs/saving.md describes them."""
