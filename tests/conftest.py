import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from neurosim.cli import main

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "neurosim"


def sources():
    """Each module's dotted name within neurosim, and its text."""
    for path in sorted(SOURCE.rglob("*.py")):
        yield ".".join(path.relative_to(SOURCE).with_suffix("").parts), path.read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def reference():
    """The folder of results from other tools, which is not part of the project."""
    folder = Path(os.environ.get("NEUROSIM_REFERENCE_DIR") or ROOT.parent / "shared").absolute()
    if not (folder / "cases").is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("no reference cases; NEUROSIM_REFERENCE_DIR names their folder")
    return folder


class Finished(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["neurosim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Finished(stopped.value.code, *capsys.readouterr())

    return run
