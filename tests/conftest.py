import pytest

from benchmarks.models import DATA


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    if not DATA.is_dir():
        pytest.skip(f"needs the public test data in {DATA}; set NEURODEPLOY_DATA")
    return DATA
