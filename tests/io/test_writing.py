"""Every way of writing a file, when the write fails or an older file is in its place."""

import io
import os
import resource
from contextlib import contextmanager

import pytest

import gpuboost
from tests.helpers.families import regressor
from tests.helpers.interchange import X, Y

WRITERS = {
    "save": gpuboost.save,
    "save_model": lambda model, path: model.save_model(path),
    "dump_model": lambda model, path: model.get_booster().dump_model(path),
    "export_graphviz": lambda model, path: gpuboost.export_graphviz(
        regressor("DecisionTree").fit(X, Y), path
    ),
    "to_onnx": gpuboost.to_onnx,
    "save_binary": lambda model, path: gpuboost.DMatrix(X, Y).save_binary(path),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@pytest.fixture(scope="module")
def model():
    return regressor("XGB").fit(X, Y)


@contextmanager
def size_limit(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@every_writer
def test_a_failed_write_names_the_file_and_leaves_the_old_one_whole(write, model, tmp_path):
    write(model, path := tmp_path / "model")
    old = path.read_bytes()
    with pytest.raises(OSError, match=r"too large.*/model'"), size_limit(len(old) - 5):
        write(model, path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, old)]


@pytest.mark.parametrize(
    ("writer", "mode", "buffering"), [("save", "wb", 0), ("save", "wb", -1), ("dump_model", "w", -1)]
)
def test_a_failed_write_to_an_open_file_names_it(writer, mode, buffering, model, tmp_path):
    WRITERS[writer](model, path := tmp_path / "model")
    size = path.stat().st_size
    with (
        path.open(mode, buffering) as file,
        pytest.raises(OSError, match=r"too large.*/model'"),
        size_limit(size - 5),
    ):
        WRITERS[writer](model, file)


def test_a_file_that_takes_a_little_at_a_time_gets_everything(model):
    class Slow(io.BytesIO):
        def write(self, contents):
            return super().write(contents[:100])

    gpuboost.save(model, slow := Slow())
    gpuboost.save(model, whole := io.BytesIO())
    assert slow.getvalue() == whole.getvalue()


@every_writer
def test_a_read_only_file_is_not_replaced(write, model, tmp_path):
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="/model'"):
        write(model, path)
    assert [(each, each.read_bytes()) for each in tmp_path.iterdir()] == [(path, b"old")]


@every_writer
def test_the_owner_and_the_group_are_kept(write, model, tmp_path):
    (path := tmp_path / "model").touch(0o640)
    try:
        os.chown(path, 1234, 5678)
    except OSError:
        pytest.skip("Only root may give a file away")
    write(model, path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)
    assert status.st_size


def test_an_owner_that_cannot_be_kept_does_not_stop_the_write(model, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    (path := tmp_path / "model").touch()
    monkeypatch.setattr(os, "chown", refuse)
    gpuboost.save(model, path)
    assert (gpuboost.load(path).predict(X) == model.predict(X)).all()
