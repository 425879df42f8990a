import gc
import os

import pytest

from benchmarks.models import DATA
from neurodeploy_sim.engines import gpu

# Numba and torch.export make many small objects, and each full collection walks all of torch's.
gc.set_threshold(50_000, 20, 20)

if not gpu.available():
    # Triton reads this when it is first imported, which torch.export can cause.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    if not DATA.is_dir():
        pytest.skip(f"needs the public test data in {DATA}; set NEURODEPLOY_DATA")
    return DATA
