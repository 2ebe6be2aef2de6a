import pytest


@pytest.fixture(autouse=True)
def _change_to_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
