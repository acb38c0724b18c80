import pytest


@pytest.fixture(autouse=True)
def private_modules(tmp_path_factory, monkeypatch):
    """`transformers` copies a folder's code into a cache before it imports it."""
    folder = tmp_path_factory.getbasetemp() / "modules"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder))
