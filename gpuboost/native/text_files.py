"""The text files that a DMatrix reads."""

import os
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import numpy as np
from sklearn.datasets import load_svmlight_file


class Contents(NamedTuple):
    table: Any
    labels: np.ndarray | None
    qid: np.ndarray | None
    is_open_ended: bool  # the file does not say how many columns follow the last that it uses


def read_text_file(uri: str | os.PathLike[str]) -> Contents:
    """A path, then optionally "?format=libsvm" (the default), or "?format=csv&label_column=0"."""
    path, query = os.fspath(uri), ""
    if not os.path.exists(path):
        path, _, query = path.partition("?")
    options = dict(parse_qsl(query))
    kind = options.pop("format", "csv" if path.endswith(".csv") else "libsvm")
    if kind == "libsvm" and options.keys() <= {"indexing_mode"}:
        is_zero_based = {"0": True, "1": False}.get(options.get("indexing_mode", "0"), "auto")
        table, labels, qid = load_svmlight_file(path, zero_based=is_zero_based, query_id=True)
        return Contents(table, labels, qid if len(qid) else None, True)
    if kind == "csv" and options.keys() <= {"label_column"}:
        table = np.loadtxt(path, delimiter=",", ndmin=2, converters=lambda text: float(text or "nan"))
        if "label_column" not in options:
            return Contents(table, None, None, False)
        column = int(options["label_column"])
        return Contents(np.delete(table, column, axis=1), table[:, column], None, False)
    raise ValueError(
        f"Cannot read {uri!r}. After the path may come '?format=libsvm' with indexing_mode, or "
        "'?format=csv' with label_column."
    )
