"""`replace_variables`, and the checks of a model's graph against its variables and assets."""

import os
import shutil

import numpy as np
import pytest

from tests.checkpoint.cases import GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import read_files
from tests.io.object_stores import Failure
from tests.saved_model.support import DIRECTORY
from tfcore import DecodeError, InvalidArgumentError, NotFoundError
from tfcore.checkpoint import load_variable, save_checkpoint
from tfcore.saved_model import load, replace_variables

KEY = "embedding" + VALUE_SUFFIX
NEW_VALUE = np.full((3, 2), 7, np.float32)


@pytest.fixture
def source(tmp_path):
    source = shutil.copytree(DIRECTORY / "ranker", tmp_path / "1")
    (source / "fingerprint.pb").write_bytes(b"stale")
    (source / "assets.extra").mkdir()
    (source / "assets.extra" / "notes").write_bytes(b"extra")
    return source


def read_other_files(directory):
    return {name: data for name, data in read_files(directory).items() if "variables/" not in name}


@pytest.mark.parametrize("name", ["1", "2", "2/", "empty", "copy", "new/deep/2", "1/nested"])
def test_replace_variables_copies_model_without_fingerprint(tmp_path, source, name):
    (tmp_path / "empty").mkdir()
    shutil.copytree(source, tmp_path / "copy")
    (tmp_path / "copy" / "assets" / "vocabulary.txt").write_text("outdated")
    expected_files, old_variables = read_other_files(source), load(source).variables.to_numpy()
    del expected_files["fingerprint.pb"]
    replace_variables(source, f"{tmp_path}/{name}", {KEY: NEW_VALUE})
    assert read_other_files(tmp_path / name) == expected_files
    np.testing.assert_equal(
        load(tmp_path / name).variables.to_numpy(), old_variables | {KEY: NEW_VALUE}
    )
    assert not list(tmp_path.rglob(".*"))


def test_replace_variables_accepts_lists_and_complete_dict(tmp_path, source):
    tensors = load(source).variables.to_numpy() | {KEY: NEW_VALUE.astype(int).tolist()}
    replace_variables(source / "saved_model.pb", tmp_path / "2", tensors)
    np.testing.assert_array_equal(load_variable(tmp_path / "2", KEY), NEW_VALUE, strict=True)


@pytest.mark.parametrize(
    ("tensors", "error", "message"),
    [
        ({KEY: NEW_VALUE.T}, InvalidArgumentError, r"float32\[3, 2\], got float32\[2, 3\]"),
        ({KEY: np.ones((3, 2))}, InvalidArgumentError, r"float32\[3, 2\], got float64\[3, 2\]"),
        ({KEY: 1.0}, InvalidArgumentError, r"got float32\[\]"),
        ({"embedding": NEW_VALUE}, NotFoundError, f"did you mean '{KEY}'"),
        ({GRAPH_KEY: b""}, InvalidArgumentError, "the object graph must equal"),
        ([NEW_VALUE], TypeError, "tensors must be a mapping"),
    ],
)
@pytest.mark.parametrize("name", ["1", "2"])
def test_replace_variables_failure_changes_nothing(tmp_path, source, name, tensors, error, message):
    old_files = read_files(tmp_path)
    with pytest.raises(error, match=message):
        replace_variables(source, tmp_path / name, tensors)
    assert (read_files(tmp_path), os.listdir(tmp_path)) == (old_files, ["1"])


def test_replace_variables_rejects_unusable_source_or_destination(tmp_path, source):
    other = shutil.copytree(DIRECTORY / "two_graphs", tmp_path / "other")
    with pytest.raises(FileExistsError, match="contains a different model"):
        replace_variables(source, other, {})
    with pytest.raises(NotFoundError, match="has no variables"):
        replace_variables(other, tmp_path / "2", {})
    with pytest.raises(NotFoundError, match="must be a SavedModel directory"):
        replace_variables(DIRECTORY / "frozen.pb", tmp_path / "2", {})
    with pytest.raises(FileNotFoundError):
        replace_variables(tmp_path / "absent", tmp_path / "2", {})


def test_replace_variables_uploads_graph_last_and_cleans_up(tmp_path, source, s3):
    def fail_graph_upload(request):
        is_graph_upload = request.method in ("PUT", "POST") and request.path.endswith("model.pb")
        if is_graph_upload:
            names_before_graph.update(s3.get_objects())
        return Failure(400) if is_graph_upload else None

    names_before_graph, s3.inject = set(), fail_graph_upload
    with pytest.raises(OSError):  # noqa: PT011
        replace_variables(source, f"{s3.url}/2", {KEY: NEW_VALUE})
    assert not s3.get_objects()
    s3.inject = None
    replace_variables(source, f"{s3.url}/2", {KEY: NEW_VALUE})
    assert set(s3.get_objects()) - names_before_graph == {"2/saved_model.pb"}
    replace_variables(f"{s3.url}/2", tmp_path / "3", {})
    assert read_other_files(tmp_path / "3").items() < read_other_files(source).items()
    assert len(read_files(tmp_path / "3")) == len(s3.get_objects())
    np.testing.assert_array_equal(load_variable(tmp_path / "3", KEY), NEW_VALUE)


def test_checks_accept_complete_models():
    for model in load(DIRECTORY / "ranker"), load(DIRECTORY / "two_graphs", ["cpu", "serve"]):
        assert model.assets
        model._check_assets()
        model._check_variables()


def test_check_assets_reports_missing_file(source):
    (source / "assets" / "vocabulary.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"1 of the model's 1 assets.*vocabulary\.txt"):
        load(source)._check_assets()


def test_check_variables_reports_missing_checkpoint(source):
    shutil.rmtree(source / "variables")
    with pytest.raises(FileNotFoundError, match=r"restores 2 tensors.*variables\.index"):
        load(source)._check_variables()


@pytest.mark.parametrize(
    ("tensors", "actual"),
    [
        ({"other" + VALUE_SUFFIX: NEW_VALUE}, "no such tensor"),
        ({KEY: NEW_VALUE.T}, r"float32\[2, 3\]"),
        ({KEY: NEW_VALUE.astype(np.float16)}, r"float16\[3, 2\]"),
    ],
)
def test_check_variables_reports_checkpoint_of_another_model(source, tensors, actual):
    save_checkpoint(source / "variables" / "variables", tensors)
    with pytest.raises(DecodeError, match=rf"'{KEY}': expected float32\[3, 2\], got {actual}"):
        load(source)._check_variables()
