"""The variables and assets in a model's directory, local or remote."""

import os
import shutil
from pathlib import Path

import fsspec
import pytest

from tests.saved_model.support import DIRECTORY
from tests.saved_model.test_load import RANKER, TWO_GRAPHS, write_model
from tfcore import NotFoundError, Tensor
from tfcore.saved_model import load


def test_variables_returns_checkpoint_or_none(tmp_path):
    variables = load(RANKER).variables
    embedding = variables["embedding/.ATTRIBUTES/VARIABLE_VALUE"]
    assert embedding == Tensor([[0, 1], [2, 3], [4, 5]], "float32")
    (write_model(tmp_path) / "variables").mkdir()
    assert load(tmp_path).variables is None
    assert load(TWO_GRAPHS, "eval").variables is None


def test_variables_reports_missing_index(tmp_path):
    shutil.copytree(RANKER, tmp_path / "model", ignore=shutil.ignore_patterns("*.index"))
    model = load(tmp_path / "model")
    with pytest.raises((NotFoundError, FileNotFoundError), match="variables"):
        _ = model.variables


def test_saved_model_keeps_paths_after_chdir(monkeypatch, tmp_path):
    monkeypatch.chdir(DIRECTORY)
    model = load("ranker")
    monkeypatch.chdir(tmp_path)
    assert Path(model.assets["vocabulary.txt"]).read_text() == "red\ngreen\nblue\n"
    assert len(model.variables) == 2


def test_load_reads_url():
    memory = fsspec.filesystem("memory")
    memory.put(str(RANKER), "/served/ranker", recursive=True)
    try:
        model = load("memory://served/ranker")
        assert model.signatures == load(RANKER).signatures
        assert model.assets == {"vocabulary.txt": "memory://served/ranker/assets/vocabulary.txt"}
        assert list(model.variables) == list(load(RANKER).variables)
    finally:
        memory.rm("/served", recursive=True)


def test_load_follows_symbolic_links(tmp_path):
    shutil.copytree(RANKER, tmp_path / "model", copy_function=os.symlink)
    model = load(tmp_path / "model")
    assert Path(model.assets["vocabulary.txt"]).read_text().startswith("red")
    assert len(model.variables) == 2
