import subprocess
import sys
import zipfile

from hatchling.build import build_wheel

from tests.conftest import ROOT


def test_the_wheel_holds_every_file_and_finds_its_presets(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(tmp_path)
    files = [path for path in (ROOT / "neurosim").rglob("*.*") if path.suffix != ".pyc" and path.name[0] != "."]
    assert {path.suffix for path in files} >= {".py", ".nir", ".npz", ".yaml", ".html", ".typed", ".pyi"}
    assert [path for path in files if not (tmp_path / path.relative_to(ROOT)).is_file()] == []

    script = "import neurosim; print(neurosim.__file__, *(chip.name for chip in neurosim.list_hardware()), sep='\\n')"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    source, *presets = printed.stdout.splitlines()
    assert source.startswith(str(tmp_path))
    assert sorted(presets) == sorted(path.stem for path in (ROOT / "hw_configs").glob("*.yaml"))
