import ast
import subprocess
import sys

import numpy as np

import neurosim
from neurosim.engine import dynamics, fabric
from tests.conftest import ROOT
from tests.graphs import mlp

ORDER = [
    {"errors", "arrays"},
    {"files"},
    {"tables", "details", "digests", "hdf5"},
    {"drawing"},
    {"network", "data", "hardware"},
    {"result", "example"},
    {"deploy"},
    {"engine"},
    {"cost"},
    {"mapper", "calibration"},
    {"simulation"},
    {"sweep", "torch_import", "verification"},
    {"report"},
    {"training"},
    {"cli"},
    {"__init__", "__main__"},
]


def test_a_package_imports_only_those_before_it():
    level = {name: i for i, names in enumerate(ORDER) for name in names}
    for path in (ROOT / "neurosim").rglob("*.py"):
        own = path.relative_to(ROOT / "neurosim").parts[0].removesuffix(".py")
        for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(statement, ast.ImportFrom) and statement.module.startswith("neurosim."):
                other = statement.module.split(".")[1]
                assert other == own or level[other] < level[own], f"{path} imports {other}"


def test_help_and_hardware_need_neither_numba_nor_matplotlib():
    script = (
        "import sys, neurosim; from neurosim.cli.commands import app; neurosim.load_hardware('loihi');"
        "app(['run', '--help'], standalone_mode=False); print({'numba', 'matplotlib'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--mapping" in printed and printed.endswith("set()\n")


def test_each_kernel_is_compiled_once():
    for dtype in (bool, np.uint8, np.float64):
        for timing in ("cycle", "analytic"):
            neurosim.run(mlp(1, 1).load(), np.ones((1, 1, 1), dtype), timing=timing)
    assert len(dynamics._advance.signatures) == len(fabric._time_frames.signatures) == 1
