"""Map a trained spiking network onto a neuromorphic chip, and count what it costs.

Names load on first use, so that importing neurosim costs neither Numba nor matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neurosim.errors import DoesNotFitError, InputError, NeurosimError

if TYPE_CHECKING:
    from neurosim.api import count, fit_network, from_torch, map_network, outputs, probe, run, timeline, trace
    from neurosim.calibration.price_fit import calibrate
    from neurosim.data.dataset import load_data
    from neurosim.data.formats.event_files import read_events
    from neurosim.experiment.verification import verify_network
    from neurosim.hardware.description import check_hardware, describe_hardware, hardware_schema, save_hardware
    from neurosim.hardware.loader import list_hardware, load_hardware
    from neurosim.network.builder import NetworkBuilder
    from neurosim.network.importers.nir_exchange import load_network
    from neurosim.report.formats import report_html, report_tables, write_report
    from neurosim.report.terminal import summary
    from neurosim.results.schema import Result, load_result
    from neurosim.sweep.runner import run_sweep
    from neurosim.training import compare, convert, train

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
    "api": ("count", "fit_network", "from_torch", "map_network", "outputs", "probe", "run", "timeline", "trace"),
    "calibration.price_fit": ("calibrate",),
    "data.dataset": ("load_data",),
    "data.formats.event_files": ("read_events",),
    "experiment.verification": ("verify_network",),
    "hardware.description": ("check_hardware", "describe_hardware", "hardware_schema", "save_hardware"),
    "hardware.loader": ("list_hardware", "load_hardware"),
    "network.builder": ("NetworkBuilder",),
    "network.importers.nir_exchange": ("load_network",),
    "report.formats": ("report_html", "report_tables", "write_report"),
    "report.terminal": ("summary",),
    "results.schema": ("Result", "load_result"),
    "sweep.runner": ("run_sweep",),
    "training": ("compare", "convert", "train"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"neurosim.{module}"), name)
    raise AttributeError(f"module 'neurosim' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
