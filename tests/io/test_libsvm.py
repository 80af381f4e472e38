"""LibSVM text, which XGBoost's own reader checks."""

import bz2
import gzip

import numpy as np
import pytest
import xgboost

import gpuboost

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


def read(tmp_path, text, options="", library=gpuboost):
    (tmp_path / "rows").write_bytes(text.encode())
    return library.DMatrix(f"{tmp_path / 'rows'}?format=libsvm{options}")


def test_a_label_with_a_weight_and_indices_out_of_order(tmp_path):
    matrix = read(tmp_path, "1:2.5 3:1 1:4\n")
    assert (matrix.get_label().tolist(), matrix.get_weight().tolist()) == ([1], [2.5])
    assert matrix.get_data().toarray().tolist() == [[0, 4, 0, 1]]


@pytest.mark.parametrize("options", ["", "&indexing_mode=1", "&indexing_mode=-1"])
@pytest.mark.parametrize(
    "text",
    [
        "1:2.5 3:1 1:4\n0:0.5 2:-1.5e2\n",
        "+1\t2:.5  1:3 \r\n\r\n-1\r\n1 4:2",
        "1 2:5\r0 1:3\r",
        "# rows\n1 2:5 # 7:1\n0 1:3\n",
        "1 qid:7 2:1 1:2\n0 qid:7 1:3\n2 qid:3 3:1\n",
    ],
)
def test_text_is_read_as_xgboost_reads_it(text, options, tmp_path):
    ours, theirs = (read(tmp_path, text, options, library) for library in (gpuboost, xgboost))
    np.testing.assert_array_equal(ours.get_data().toarray(), theirs.get_data().toarray())
    for name in ("get_label", "get_weight", "get_group"):
        np.testing.assert_array_equal(getattr(ours, name)(), getattr(theirs, name)())


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2)])
def test_compressed_text_with_a_byte_order_mark(suffix, module, tmp_path):
    (path := tmp_path / f"rows{suffix}").write_bytes(module.compress("1 1:0.1 0:2".encode("utf-8-sig")))
    assert gpuboost.DMatrix(path).get_data().toarray().tolist() == [[2, 0.1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:1 2:3", "index 2 comes more than once"),
        ("1:2 2:1", "only some labels have a weight"),
        ("1 qid:1 2:1", "only some lines have a qid"),
        ("1 2:1 3", "'3' does not fit"),
        ("1 -2:1", "index -2 is not in"),
        ("1 2000000000:1", "index 2000000000 is not in"),
        ("1 99999999999999999999:1", "'99999999999999999999:1' does not fit"),
        ("1,2 2:1", "'1,2' does not fit"),
        ("1 2:3,5", "'2:3,5' does not fit"),
        ("1 2:", "'2:' does not fit"),
    ],
)
def test_a_faulty_line_is_named(line, message, tmp_path):
    with pytest.raises(ValueError, match=f"line 3 of .*rows as LibSVM: {message}"):
        read(tmp_path, f"0 1:1\n\n{line}\n")
