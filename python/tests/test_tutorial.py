"""docs/tutorial.ipynb, in a real kernel."""

from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.ipynb"


def executed():
    """Each output of a run of the tutorial in a new kernel."""
    notebook = nbformat.read(TUTORIAL, as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_tutorial_is_stored_without_outputs():
    notebook = nbformat.read(TUTORIAL, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_the_tutorial_runs_and_a_new_kernel_finds_its_comparisons_done(command):
    outputs = executed()
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    printed = "".join(output.get("text", "") for output in outputs)
    assert "\r" in printed and "Warning" not in printed and printed.count("\n") < 50
    pages = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]
    assert any("<img" in page and "sampler.policy=python" in page for page in pages)
    assert any("image/png" in output.get("data", {}) for output in outputs)

    def compared_runs():
        return {file: file.stat().st_mtime_ns for file in Path("runs").glob("*-compare-*/*/rounds.csv")}

    before = compared_runs()
    executed()
    assert before and compared_runs() == before
