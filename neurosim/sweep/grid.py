"""A full grid over hardware keys."""

import csv
import io
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neurosim.engine.runner import Progress
from neurosim.errors import DoesNotFitError, InputError
from neurosim.files import PathLike, check_writable, write_whole
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.simulation.arguments import DataLike, HardwareLike, NetworkLike
from neurosim.simulation.running import run

FILE_NAME = "results.csv"
MAX_POINTS = 100_000
Row = dict[str, Any]


def run_sweep(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    vary: Mapping[str, Sequence[object]],
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> list[Row]:
    """A row for each combination of the values in `vary`, also saved in the folder `out`.

    `options` are those of `run`. A design that the network does not fit is a row with its reason.
    """
    n_points = math.prod(map(len, vary.values())) if vary else 0
    if not 1 <= n_points <= MAX_POINTS:
        raise InputError(
            f"the sweep has {n_points:,} points, but must have 1 to {MAX_POINTS:,}. Give values as in "
            "--vary core.max_neurons=256,512."
        )
    if out is not None:
        check_writable(Path(out) / FILE_NAME, overwrite)
    base = load_hardware(hardware)
    points = [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]
    for point in points:
        load_hardware(base, point, option="--vary")
    rows = []
    for point in points:
        rows.append(point | _outcome(network, data, load_hardware(base, point), options))
        if progress:
            progress(len(rows), n_points)
    if out is not None:
        write_whole(Path(out) / FILE_NAME, _as_csv(rows), overwrite)
    return rows


def _outcome(network: NetworkLike | None, data: DataLike | None, design: Hardware, options: dict[str, Any]) -> Row:
    try:
        return {"status": "ok", "reason": ""} | run(network, data, design, **options).flat()
    except DoesNotFitError as error:
        return {"status": "does not fit", "reason": str(error)}


def _as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Keep a spreadsheet from reading text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
