import nbformat
import pytest
from nbclient import NotebookClient

from tests.conftest import ROOT

FOLDER = ROOT / "notebooks"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_its_results(path, request, tmp_path):
    if "tdt" in path.stem:
        request.getfixturevalue("data")  # as the other tests that download Parakeet
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": FOLDER}}).execute()
    nbformat.write(notebook, tmp_path / path.name)
    shown = [
        (cell.source, output.get("data", {})) for cell in notebook.cells for output in cell.get("outputs", ())
    ]
    assert any("<audio" in data.get("text/html", "") for _, data in shown)
    assert sum("image/png" in data for _, data in shown) == sum(
        "display.plot" in it.source for it in notebook.cells
    )
