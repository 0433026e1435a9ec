"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import qcqpc as qc
from qcqpc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("qcqpc "):
            status = re.search(r"# exit (\d)$", line)
            result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:])
            assert result.exit_code == (int(status[1]) if status else 0), (line, result.output)


@pages
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    names = {}
    for language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        assert language in ("qc", "python", "sh", "text", "json"), block
        # Commands name the examples either from the clone or from within their folder.
        is_inside = language == "sh" and "examples" not in block
        monkeypatch.chdir(tmp_path / "examples" if is_inside else tmp_path)
        if language == "qc":
            qc.compile(qc.parse(block))
        elif language == "python":
            exec(compile(block, str(page), "exec"), names)
        elif language == "sh":
            run_commands(block)


@pages
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
