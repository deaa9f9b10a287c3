import pytest

from cropctl.storage import faults
from tests.s3_server import s3  # noqa: F401


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(faults, "WAITS", (0, 0))
