"""Map a trained spiking network onto a neuromorphic chip, and count what it costs.

Names load on first use, so that importing neurosim costs neither Numba nor matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurosim.errors import DoesNotFitError, InputError, NeurosimError

if TYPE_CHECKING:
    from neurosim.calibration.fitting import calibrate
    from neurosim.data.events.formats import read_events
    from neurosim.data.inputs import load_data
    from neurosim.hardware.inspection import check_hardware, describe_hardware
    from neurosim.hardware.json_schema import hardware_schema
    from neurosim.hardware.loading import list_hardware, load_hardware
    from neurosim.hardware.saving import save_hardware
    from neurosim.network.builder import NetworkBuilder
    from neurosim.network.loading import load_network
    from neurosim.report.terminal import summary
    from neurosim.report.writing import report_html, report_tables, write_report
    from neurosim.result import Result, load_result
    from neurosim.simulation.fitting import fit_network, map_network
    from neurosim.simulation.probing import probe
    from neurosim.simulation.running import run
    from neurosim.simulation.timeline import timeline
    from neurosim.simulation.tracing import count, outputs, trace
    from neurosim.sweep.running import run_sweep
    from neurosim.torch_import import from_torch
    from neurosim.training import compare, convert, train
    from neurosim.verification import verify_network

__version__ = "0.1.0"
__all__ = [
    "DoesNotFitError",
    "InputError",
    "NetworkBuilder",
    "NeurosimError",
    "Result",
    "calibrate",
    "check_hardware",
    "compare",
    "convert",
    "count",
    "describe_hardware",
    "fit_network",
    "from_torch",
    "hardware_schema",
    "list_hardware",
    "load_data",
    "load_hardware",
    "load_network",
    "load_result",
    "map_network",
    "outputs",
    "probe",
    "read_events",
    "report_html",
    "report_tables",
    "run",
    "run_sweep",
    "save_hardware",
    "summary",
    "timeline",
    "trace",
    "train",
    "verify_network",
    "write_report",
]

_HOMES = {
    "calibration.fitting": ("calibrate",),
    "hardware.inspection": ("check_hardware", "describe_hardware"),
    "hardware.json_schema": ("hardware_schema",),
    "hardware.saving": ("save_hardware",),
    "data.events.formats": ("read_events",),
    "data.inputs": ("load_data",),
    "hardware.loading": ("list_hardware", "load_hardware"),
    "network.builder": ("NetworkBuilder",),
    "network.loading": ("load_network",),
    "report.writing": ("write_report", "report_tables", "report_html"),
    "simulation.probing": ("probe",),
    "simulation.timeline": ("timeline",),
    "report.terminal": ("summary",),
    "result": ("Result", "load_result"),
    "simulation.fitting": ("fit_network", "map_network"),
    "simulation.running": ("run",),
    "simulation.tracing": ("count", "outputs", "trace"),
    "sweep.running": ("run_sweep",),
    "training": ("compare", "convert", "train"),
    "verification": ("verify_network",),
    "torch_import": ("from_torch",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"neurosim.{module}"), name)
    raise AttributeError(f"module 'neurosim' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
