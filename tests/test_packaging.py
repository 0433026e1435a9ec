import subprocess
import sys
import zipfile
from pathlib import Path

import qcqpc as qc
from qcqpc import api

ROOT = Path(__file__).parents[1]


def files_in(folder):
    found = (path for path in (ROOT / folder).rglob("*") if path.is_file())
    return {p.relative_to(ROOT).as_posix() for p in found if "__pycache__" not in p.parts}


def test_the_wheel_holds_all_that_the_package_reads(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path)]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path)
    beside = files_in("grammar") | files_in("examples")
    assert held == files_in("qcqpc") | {f"qcqpc/{name}" for name in beside}

    for command in ("examples", "compile examples/net.qc -o net.html"):
        run = [sys.executable, "-m", "qcqpc", *command.split()]  # This finds the unpacked wheel.
        subprocess.run(run, cwd=tmp_path, check=True, capture_output=True)
    assert "complementary" in (tmp_path / "net.html").read_text(encoding="utf-8")


def test_the_public_names():
    assert set(dir(qc)) >= set(api.__all__)
    assert all(getattr(qc, name) is getattr(api, name) for name in qc.__all__)
    assert not hasattr(qc, "absent")
