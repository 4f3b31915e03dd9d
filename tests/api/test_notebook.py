"""The example notebook on a real Jupyter kernel, with a tiny model in place of the Hub's."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_it_runs_and_shows_its_progress_and_nothing_else(tmp_path, checkpoint):
    notebook = nbformat.read(ROOT / "examples/quickstart.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert cells[0].metadata.tags == ["parameters"]
    cells[0].source = f"MODEL = {str(checkpoint('bert'))!r}"
    user = {name: value for name, value in os.environ.items() if "PROGRESS_BARS" not in name}
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    client.execute(env=user | {"PYTHONPATH": str(ROOT)})

    def shown(source, form="text/plain"):
        [cell] = [cell for cell in cells if source in cell.source]
        return "\n".join(output.data.get(form, "") for output in cell.outputs)

    streams = [o.text for cell in cells for o in cell.outputs if o.output_type == "stream"]
    assert streams == ["Writing my_probes.py\n"]
    assert '<progress value="17" max="17">' in shown("space = {", "text/html")
    assert "17 jobs run, 0 reused" in shown("space = {")
    assert "predicted" in shown("wrong = ")
    assert "10 jobs run, 17 reused" in shown("my_probes.py:Gated")
    assert "gated" in shown("my_probes.py:Gated")
    assert "gated" in shown("between_methods")
