import pytest

from neurodeploy_exporters.environment import lava_python, prepare_repaired


@pytest.fixture(scope="session")
def python():
    """Unpatched Lava under Python 3.10, where the machine has that."""
    return lava_python()


@pytest.fixture(scope="session")
def repaired_python():
    return prepare_repaired()
