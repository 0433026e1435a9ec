import json
from pathlib import Path

from click.testing import CliRunner

from qcqpc.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


def copy(folder):
    return CliRunner().invoke(main, ["examples", str(folder), "--json"], catch_exceptions=False)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_everything_is_copied_and_a_changed_file_is_kept(tmp_path):
    folder = tmp_path / "new" / "folder"
    assert "data/petersen.txt" in json.loads(copy(folder).stdout)["copied"]
    assert contents(folder) == contents(EXAMPLES)
    (folder / "net.qc").write_text("mine")
    (folder / "dead_neuron.qc").unlink()
    outcome = json.loads(copy(folder).stdout)
    assert (outcome["copied"], outcome["kept"]) == (["dead_neuron.qc"], ["net.qc"])
    assert (folder / "net.qc").read_text() == "mine"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").write_text("mine")
    done = copy(tmp_path / "file")
    assert done.exit_code == 2
    assert "Cannot copy" in done.stderr
