import pytest

from tests.s3_server import s3  # noqa: F401


@pytest.fixture
def load_dataset(monkeypatch, tmp_path):
    """`datasets.load_dataset` for a folder, offline and with a cache of its own."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda path, **options: datasets.load_dataset(str(path), cache_dir=str(tmp_path / "hf"), **options)
