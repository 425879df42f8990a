from pathlib import Path

import numpy as np

from neurodeploy import stdp
from tests.neurodeploy.stdp.samples import bars


def test_a_run_of_the_first_format_gives_the_answers_recorded_with_it():
    """Never write this run again: every later version must open it as it is."""
    classifier = stdp.load(Path(__file__).with_name("format1"))
    found = classifier.probabilities(bars(4, seed=1)[0], "reference")
    np.testing.assert_allclose(found[:, 0], [0.32, 0.96, 0.97, 0.15], atol=1e-6)
