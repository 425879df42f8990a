import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from neurodeploy.ann import darknet, limits
from neurodeploy.ann.darknet.network import Darknet
from neurodeploy.ann.pytorch.sizes import WithinLimits

LIMITS = {
    "file": limits.MAX_FILE_BYTES,
    "weights": limits.MAX_WEIGHTS,
    "input": limits.MAX_INPUT,
    "tensor": limits.MAX_TENSOR,
    "total": limits.MAX_COMPUTED,
}
ROOT = Path(__file__).parents[3]


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space, as Linux allows")
def test_oversized_models_are_refused_before_they_take_the_memory(tmp_path):
    command = [sys.executable, "-m", "tests.neurodeploy.ann.oversized", tmp_path]
    outcomes = json.loads(subprocess.check_output(command, cwd=ROOT, timeout=600))
    assert len(outcomes) == 25
    for case, outcome in outcomes.items():
        assert outcome.startswith("NeuroDeployError"), case
        assert f"the limit is {LIMITS[case.split()[1]]:,}." in outcome, case


def test_yolo_v3_at_608_is_well_within_them():
    network = Darknet("yolo", darknet.BUILTIN["yolo-v3"](), None).eval()
    with torch.no_grad(), WithinLimits() as run:
        network(torch.empty(1, 3, 608, 608, device="meta"))
    assert 2e8 < run.tally.values < limits.MAX_COMPUTED / 2


def test_the_manual_states_them():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    assert all(f"{limit:,}" in page for limit in LIMITS.values())
