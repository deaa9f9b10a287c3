import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """The folder of public test files, which are not part of the project."""
    if "CROPCTL_CORPUS" not in os.environ:
        pytest.skip("CROPCTL_CORPUS is not set")
    return Path(os.environ["CROPCTL_CORPUS"]).resolve()
