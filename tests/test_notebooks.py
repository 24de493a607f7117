import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import markeras

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_needs_only_top_level_names(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert "from markeras" not in code and set(re.findall(r"\bmarkeras\.(\w+)", code)) <= set(markeras.__all__)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, 4)
    client = NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}})
    # nbclient's imitation of the Output widget writes to the kernel between cells, after which a cell may never start.
    client.comm_open_handlers.clear()
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    # A widget shows the errors of its own function without raising them.
    assert not [output for output in outputs if output.output_type == "error"]
