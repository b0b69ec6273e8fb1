"""From a table of measured runs to a new chip."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from neurosim.arrays import Doubles
from neurosim.calibration.figures import IDLE, fitted_figures, whole_prices, without_double_counting
from neurosim.calibration.measurements import Measurements, read_measurements
from neurosim.calibration.solver import Solution, solve
from neurosim.calibration.terms import Term, event_terms
from neurosim.errors import InputError, at, choice
from neurosim.files import PathLike
from neurosim.hardware.inspection import unknown_prices
from neurosim.hardware.loading import load_hardware, with_figures
from neurosim.hardware.saving import save_hardware
from neurosim.hardware.schema import Figure, Hardware

MIN_RUNS = 3
Uncounted = Literal["included", "excluded"]


@dataclass(frozen=True)
class Calibration:
    hardware: Hardware
    prices: dict[str, Figure]
    """Those that the runs speak for, by key: `fitted`, or `assumed` where the runs only bound them."""
    inseparable: list[list[str]]
    errors: list[float]
    """Each run's energy at the new prices, over the measured one, less 1."""
    leave_one_out_errors: list[float]
    notes: list[str]

    @property
    def leave_one_out_error(self) -> float:
        """The mean size of the relative error in predicting a run from the others."""
        return float(np.mean(np.abs(self.leave_one_out_errors)))

    def save(self, path: PathLike, overwrite: bool = False) -> Path:
        return save_hardware(self.hardware, path, overwrite)


class _Fit(NamedTuple):
    terms: list[Term]
    solution: Solution
    note: str

    @property
    def error(self) -> float:
        return float(np.mean(np.abs(self.solution.left_out_errors)))


def calibrate(measurements: PathLike, hardware: Hardware | PathLike, uncounted: Uncounted | None = None) -> Calibration:
    """Fit a chip's energy prices to the runs in a CSV file.

    `uncounted` says whether the measured energy has `included` or `excluded` the events that have no column.
    """
    if uncounted is not None:
        uncounted = choice("--uncounted", uncounted, get_args(Uncounted))
    chip, data = load_hardware(hardware), read_measurements(measurements)
    origin = f"the {len(data.runs):,} runs of {Path(measurements).name}"
    with at(measurements):
        if len(data.runs) < MIN_RUNS:
            raise InputError(f"it has {len(data.runs)} measured run(s). Give at least {MIN_RUNS}, and better 20.")
        terms, missing = event_terms(data.runs, chip)
        included = _included(missing, chip, uncounted, origin)
        fit = _best_fit([term for term in terms if term.amounts.any()], data, chip)
    prices = fitted_figures(fit.terms, fit.solution, origin)
    folded = without_double_counting(chip, {*prices, *included})
    about = {
        "name": Figure(value=f"{chip.name.removesuffix('-calibrated')}-calibrated"),
        "description": Figure(value=f"{chip.name}, with energy prices fitted to {origin}."),
    }
    calibrated = with_figures(chip, about | folded | included | prices)
    groups = [[key for j in sorted(group) for key in fit.terms[j].keys] for group in fit.solution.groups]
    groups += [list(t.keys) for t in fit.terms if len(t.keys) > 1 and not any(t.keys[0] in group for group in groups)]
    notes = [fit.note, *_notes(calibrated, data, prices, included, folded)]
    return Calibration(
        calibrated, prices, groups, fit.solution.errors.tolist(), fit.solution.left_out_errors.tolist(), notes
    )


def _included(missing: dict[str, list[str]], chip: Hardware, uncounted: str | None, origin: str) -> dict[str, Figure]:
    """Events without a column would be paid for twice: within the fitted prices, and at their own."""
    earlier = whole_prices(chip)
    priced = {count: keys for count, keys in missing.items() if any(earlier[key] != 0 for key in keys)}
    if priced and uncounted is None:
        raise InputError(
            f"it has no column for {', '.join(priced)}. Add them, or a column 'result' of saved results. Or say "
            "whether the measured energy has those events in it: with '--uncounted included' the fitted prices "
            "carry their cost, and with '--uncounted excluded' they keep their own prices."
        )
    source = f"not counted in {origin}; at the user's word, its cost is inside the fitted prices"
    inside = Figure(value="0 J", standing="assumed", source=source)
    return {key: inside for keys in priced.values() for key in keys if uncounted == "included"}


def _best_fit(events: list[Term], data: Measurements, chip: Hardware) -> _Fit:
    if not events:
        raise InputError("all its counts are 0. Give runs in which something happens.")
    earlier, energy = whole_prices(chip), np.array([run.energy_j for run in data.runs])

    def fit(terms: list[Term], note: str) -> _Fit:
        alike = [{earlier[key] for key in term.keys} for term in terms]
        was = [prices.pop() if len(prices) == 1 else None for prices in alike]
        return _Fit(terms, solve(np.column_stack([term.amounts for term in terms]), energy, was), note)

    seconds = _column([run.latency_s or run.simulated_latency_s for run in data.runs])
    if data.is_dynamic:
        return fit(events, "The measurements are dynamic, so the idle power was not fitted.")
    if seconds is None:
        return fit(events, "There are no latencies, so the energy was taken to be dynamic, with idle power taken off.")
    whole = fit(
        [*events, Term((IDLE,), seconds * chip.chips.width * chip.chips.height)],
        "The measurements were taken to hold the idle power of all cores. A result charges only those in use, and "
        "shows the whole chip's beside it.",
    )
    if (cores := _column([run.cores_used for run in data.runs])) is None:
        return whole
    used = fit(
        [*events, Term((IDLE,), seconds * cores / chip.mesh.n_cores)],
        "The measurements were taken to hold the idle power of only the cores in use, as that fits them far better.",
    )
    return used if used.error < whole.error / 2 - 1e-6 else whole


def _column(values: list[float | None]) -> Doubles | None:
    return np.array(values, float) if all(values) else None


def _notes(
    chip: Hardware,
    data: Measurements,
    prices: dict[str, Figure],
    included: dict[str, Figure],
    folded: dict[str, Figure],
) -> list[str]:
    unknown, notes = unknown_prices(chip), []
    untouched = [key for key in whole_prices(chip) if key in chip.figures and key not in {*prices, *included, *unknown}]
    lists = {
        "No run speaks for these, so they cost what they did": untouched,
        "Still unknown, as is the energy of a run that needs one; measure such runs, or give it with --set": unknown,
        "Not counted, and now paid for within the fitted prices": list(included),
        "Switched off, as the prices now include them": [key for key in folded if key not in whole_prices(chip)],
    }
    if data.unmeasured:
        notes.append(f"{data.unmeasured:,} row(s) have no measurement and were left out.")
    if data.unused_columns:
        notes.append(f"These columns were not used: {', '.join(data.unused_columns)}.")
    ratios = [run.latency_s / run.simulated_latency_s for run in data.runs if run.latency_s and run.simulated_latency_s]
    if IDLE in prices and not all(run.latency_s for run in data.runs):
        notes.append("No latency was measured, so the idle power rests on the simulated one.")
    elif ratios and abs((ratio := float(np.median(ratios))) - 1) > 0.05:
        notes.append(
            f"The board takes {ratio:.3g} times the simulated latency (the median). Times are not fitted, and a "
            "result's static energy follows the simulated ones."
        )
    return notes + [f"{text}: {', '.join(keys)}." for text, keys in lists.items() if keys]
