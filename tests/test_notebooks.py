"""Each notebook runs in its quick mode, and must then hold what its text claims."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
CLAIMS = {
    "1-deploy-a-classifier": "result.parity.snn_accuracy > 0.9 and (out / 'report.html').is_file()",
    "2-debug-parity": (
        "[each.errors.finding.cause for each in (clipped, coarse)] == ['clipping', 'weights'] "
        "and mended.output_error < min(clipped.parity.output_error, coarse.parity.output_error)"
    ),
    "3-spiking-yolo-tables": "energy.accumulates > 0 and latency.tables()",
    "4-breast-lesions": "evaluation.sweep[-1].kept > 0.5 and explanation.images == 2",
    "5-stdp": "accuracy > 0.8",
    "6-streams": "frames.later.agreement > 0.95 and frames.later.joules < frames.first.joules / 3",
}


@pytest.fixture(scope="module")
def kernel():
    """One for all notebooks, which spares importing torch five times."""
    client = NotebookClient(nbformat.v4.new_notebook())
    with client.setup_kernel():
        yield client


def test_every_notebook_has_a_claim():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == list(CLAIMS)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_notebook_runs(name, kernel, request, tmp_path):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    assert "**Data:**" in notebook.cells[0].source
    assert not any(cell.get("outputs") for cell in notebook.cells)
    variables = {"NEURODEPLOY_QUICK": "1"}
    if "lesions" in name:
        variables["BUSI"] = str(request.getfixturevalue("data") / "busi")
    before = f"import os, tempfile; os.environ |= {variables}; tempfile.tempdir = {str(tmp_path)!r}"
    first, last = map(nbformat.v4.new_code_cell, (f"{before}\n%reset -f", f"assert {CLAIMS[name]}"))
    notebook.cells = [first, *notebook.cells, last]
    kernel.nb = notebook
    for index, cell in enumerate(notebook.cells):
        kernel.execute_cell(cell, index)
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any(
        "data:image/png" in each.get("text/html", "") or "image/png" in each for each in shown
    )
