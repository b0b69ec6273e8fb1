"""From a table of measured runs to a chip with fitted prices, by non-negative least squares on relative errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from operator import attrgetter
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
from quantiphy import Quantity
from scipy.optimize import brentq, nnls
from scipy.special import stdtrit

from neurosim.calibration.measurements import Measurements, Run, read_measurements
from neurosim.common.arrays import Doubles
from neurosim.common.files import PathLike
from neurosim.common.messages import Option, public, respelt, with_options
from neurosim.cost.energy import EventPrices
from neurosim.errors import InputError, checked_choice, errors_at
from neurosim.hardware.chip import Chip, SourcedFigure, Standing
from neurosim.hardware.description import save_hardware, unknown_prices
from neurosim.hardware.loader import load_hardware, with_figures

# Non-negative least squares on relative errors, with what the data leaves open about each price.
#
# A price's range holds each value for which the other prices can still be chosen to explain the data, at 95 %
# confidence. Unlike a standard error, that stays meaningful at zero and where counts move together.


_LEAST_NOISE = 1e-5
"""No meter is exact, and without any noise a range would be decided by rounding."""
_SAME_DIRECTION = 1e-7
_PARTNER_SHARE = 0.2


class Solution(NamedTuple):
    values: Doubles
    low: Doubles
    high: Doubles
    supported: list[bool]
    kept: list[int]
    """The unsupported prices that stay at their earlier value."""
    groups: list[set[int]]
    """Prices that can stand in for one another."""
    errors: Doubles
    left_out_errors: Doubles
    """Each run's relative error when the fit is made without it."""


class _Problem:
    """Minimise |matrix x - target|², reduced to as many rows as there are prices."""

    def __init__(self, reduced: Doubles) -> None:
        self.matrix, self.target = reduced[:, :-1], reduced[:, -1]

    def best(self, fixed: Mapping[int, float]) -> tuple[Doubles, float]:
        x = np.zeros(self.matrix.shape[1])
        x[list(fixed)] = list(fixed.values())
        if free := [j for j in range(len(x)) if j not in fixed]:
            x[free] = nnls(self.matrix[:, free], self.target - self.matrix @ x, maxiter=1000)[0]
        return x, float(np.sum((self.matrix @ x - self.target) ** 2))

    def ends(self, j: int, limit: float, fixed: Mapping[int, float]) -> tuple[Doubles, Doubles]:
        """The solutions within `limit` that have the least and the most of price `j`."""

        def excess(value: float) -> float:
            return self.best({**fixed, j: value})[1] - limit

        # A column has length 1 and no negative entry, so this much of it overshoots whatever the others are.
        centre, too_much = self.best(fixed)[0][j], 2 * (np.linalg.norm(self.target) + np.sqrt(limit))
        low = 0.0 if excess(0) <= 0 else brentq(excess, 0, centre)
        return self.best({**fixed, j: low})[0], self.best({**fixed, j: brentq(excess, centre, too_much)})[0]


def solve(amounts: Doubles, measured: Doubles, earlier: Sequence[float | None]) -> Solution:
    """`amounts` is [run, price], with no column all zero."""
    relative = amounts / measured[:, None]
    scale = np.linalg.norm(relative, axis=0)
    matrix, prices = relative / scale, range(len(scale))
    basis, reduced = np.linalg.qr(np.column_stack([matrix, np.ones(len(measured))]))
    problem, left_out = _Problem(reduced), _left_out_errors(matrix, basis, reduced)
    least, rank = problem.best({})[1], _rank(reduced[:, :-1])
    spare = len(measured) - rank
    variance = max(least / spare if spare else float(np.mean(left_out**2)), _LEAST_NOISE**2)
    limit = least + variance * float(stdtrit(spare or len(measured), 0.975)) ** 2
    ends = [problem.ends(j, limit, {}) for j in prices]
    low, high = (np.array([ends[j][end][j] for j in prices]) for end in (0, 1))
    supported = [bool(low[j] > 0) and _rank(np.delete(problem.matrix, j, axis=1)) < rank for j in prices]
    unsupported = {j: None if (was := earlier[j]) is None else was * scale[j] for j in prices if not supported[j]}
    values, kept = _choose(problem, unsupported, limit, variance)
    groups = _groups({j: ends[j][1] - ends[j][0] for j in unsupported})
    return Solution(values / scale, low / scale, high / scale, supported, kept, groups, matrix @ values - 1, left_out)


def _rank(matrix: Doubles) -> int:
    return int(np.linalg.matrix_rank(matrix, tol=_SAME_DIRECTION)) if matrix.size else 0


def _left_out_errors(matrix: Doubles, basis: Doubles, reduced: Doubles) -> Doubles:
    """Each run is taken out of the QR factors, so that the time grows only in step with the runs."""
    errors = []
    for row, q in zip(matrix, basis, strict=True):
        without = reduced - np.outer(q, q @ reduced) / (1 + np.sqrt(max(0.0, 1 - q @ q)))
        # Rounding must not speak for a price that only this run has.
        unseen = np.flatnonzero(np.linalg.norm(without[:, :-1], axis=0) < _SAME_DIRECTION).tolist()
        errors.append(row @ _Problem(without).best(dict.fromkeys(unseen, 0.0))[0] - 1)
    return np.array(errors)


def _choose(
    problem: _Problem, unsupported: Mapping[int, float | None], limit: float, variance: float
) -> tuple[Doubles, list[int]]:
    """The plain optimum would put unsupported prices at zero. Each keeps its earlier value where the data
    allows it, and otherwise takes its mean over the solutions that fit about as well as the best."""
    kept: dict[int, float] = {}
    for j, was in unsupported.items():
        if was and problem.best(kept | {j: was})[1] <= limit - variance:
            kept[j] = was
    rest = [j for j in unsupported if j not in kept]
    extremes = [x for j in rest for x in problem.ends(j, problem.best(kept)[1] + variance, kept)]
    return problem.best(kept | {j: float(np.mean([x[j] for x in extremes])) for j in rest})[0], list(kept)


def _groups(moves: Mapping[int, Doubles]) -> list[set[int]]:
    """`moves` holds how all prices change as one crosses its range. Its partners are those that give way."""
    found = [{j, *np.flatnonzero(move < -_PARTNER_SHARE * move[j]).tolist()} for j, move in moves.items()]
    largest = [group for group in found if len(group) > 1 and not any(group < other for other in found)]
    return [group for i, group in enumerate(largest) if group not in largest[:i]]


# Each total, and its events with the count that each has of its own.
_TOTALS: dict[str, dict[str, str | None]] = {
    "synaptic_ops": {"dense_op": "dense_ops", "sparse_op": "sparse_ops", "conv_op": "conv_ops"},
    "macs": {"mac": None},
    "neuron_updates": {"neuron_update": None},
    "active_updates": {"active_update": None},
    "spike_events": {"spike": None},
    "packets": {"packet_send": None, "input_packet": "input_packets"},
    "packets_received": {"packet_receive": None, "output_packet": "output_packets"},
    "hops": {"hop_x": "hops_x", "hop_y": "hops_y", "chip_hop": "chip_hops"},
}
# The work of added layers is counted apart, but has the same prices.
_ADDED = {"synaptic_ops": "added_ops", "macs": "added_macs", "spikes": "added_spikes"}
_ROUNDING = 1e-4


class PriceTerm(NamedTuple):
    keys: tuple[str, ...]
    """Hardware keys. Several share one price where the file gives only their total."""
    amounts: Doubles
    """For each run."""


def event_terms(runs: list[Run], chip: Chip) -> tuple[list[PriceTerm], dict[str, list[str]]]:
    """The terms, and for each count that every run must have had but the file lacks, its keys."""
    counts, terms, missing = _columns(runs, chip), [], {}
    for total, all_events in _TOTALS.items():
        events = {f"energy.{event}": own for event, own in all_events.items() if _can_occur(event, chip)}
        if not events and total in counts and counts[total].any():
            raise InputError(f"it counts {total}, but {chip.name} has one tile. Name the chip that was measured.")
        own_terms = [PriceTerm((key,), counts[own]) for key, own in events.items() if own in counts]
        rest = tuple(key for key, own in events.items() if own not in counts)
        terms += own_terms
        if rest and total in counts:
            terms.append(PriceTerm(rest, _remainder(total, counts[total], own_terms)))
        elif rest and total != "macs" and not (own_terms and total == "synaptic_ops"):
            missing[total] = list(rest)
    return terms, missing


def _columns(runs: list[Run], chip: Chip) -> dict[str, Doubles]:
    names = set.intersection(*(set(run.counts) for run in runs))
    counts = {name: np.array([run.counts[name] for run in runs]) for name in names}
    for name in names.intersection(_ADDED):
        counts[name] = counts[name] + [run.counts.get(_ADDED[name], 0) for run in runs]
    if "spikes" in counts and not chip.neuron.graded_spikes:
        counts.setdefault("spike_events", counts["spikes"])
    if "packets" in counts and not chip.noc.multicast:
        counts.setdefault("packets_received", counts["packets"])
    return counts


def _can_occur(event: str, chip: Chip) -> bool:
    links = {"hop_x": chip.mesh.width, "hop_y": chip.mesh.height, "chip_hop": chip.chips.width * chip.chips.height}
    return links.get(event, 2) > 1


def _remainder(name: str, total: Doubles, parts: list[PriceTerm]) -> Doubles:
    rest = total - np.sum([part.amounts for part in parts], axis=0)
    if (rest < -_ROUNDING * total).any():
        raise InputError(f"in a row, {name} is less than the sum of its parts. Correct the counts.")
    return np.where(rest > _ROUNDING * total, rest, 0.0)


IDLE = "power.idle"
_DIGITS = 5


def whole_prices(chip: Chip) -> dict[str, float | None]:
    """What a meter sees: each price with its SRAM accesses, and the idle power with leakage and clock."""
    prices = EventPrices.of(chip)
    idle = prices.chip_power
    return {f"energy.{event}": price for event, price in prices.events.items()} | {IDLE: idle}


def fitted_figures(terms: list[PriceTerm], solution: Solution, origin: str) -> dict[str, SourcedFigure]:
    figures = {}
    for j, term in enumerate(terms):
        source = f"fitted to {origin}"
        if not solution.supported[j]:
            chosen = "the earlier one" if j in solution.kept else "a choice that fits"
            source = f"only bounded by {origin}; the value is {chosen}"
        if len(term.keys) > 1:
            source += f"; one price for {', '.join(term.keys)}, which were counted together"
        standing: Standing = "fitted" if solution.supported[j] else "assumed"
        for key in term.keys:
            figures[key] = _figure(key, solution.low[j], solution.values[j], solution.high[j], standing, source)
    return figures


def without_double_counting(chip: Chip, replaced: set[str]) -> dict[str, SourcedFigure]:
    """A measured price includes the memory's share, so the models that would add it again are switched off.

    The prices that were not replaced take their share into themselves, and so cost what they did.
    """
    off = {"sram.leakage_per_bit": "0 W", "power.per_cycle": "none"} if IDLE in replaced else {}
    off = {key: value for key, value in (off | {"sram.energy_per_bit": "0 J"}).items() if attrgetter(key)(chip)}
    source = "included in the energy and power sections since calibration"
    figures = {key: SourcedFigure(value=value, standing="specified", source=source) for key, value in off.items()}
    low, high = chip.at_ends_of_ranges()
    for key, *amounts in zip(whole_prices(chip), *(whole_prices(c).values() for c in (low, chip, high)), strict=True):
        if "sram.energy_per_bit" in off and key not in {*replaced, IDLE} and None not in amounts:
            own, sram = chip.figures[key], chip.figures["sram.energy_per_bit"]
            standing = sram.standing if sram.standing == "assumed" else own.standing
            least, value, most = (amount or 0.0 for amount in amounts)
            text = f"{own.source or chip.name}; with its SRAM accesses"
            figures[key] = _figure(key, least, value, most, standing, text)
    return figures


def _figure(key: str, low: float, value: float, high: float, standing: Standing | None, source: str) -> SourcedFigure:
    def text(amount: float, rounding: str) -> str:
        rounded = float(Context(_DIGITS, rounding).create_decimal(f"{amount:.12g}"))
        return str(Quantity(rounded, "W" if key == IDLE else "J").render(prec=_DIGITS))

    ends = text(min(low, value), ROUND_FLOOR), text(max(high, value), ROUND_CEILING)
    return SourcedFigure(value=text(value, ROUND_HALF_EVEN), range=ends, standing=standing, source=source)


MIN_RUNS = 3
Uncounted = Literal["included", "excluded"]


@dataclass(frozen=True)
class Calibration:
    hardware: Chip
    prices: dict[str, SourcedFigure]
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


class _PriceFit(NamedTuple):
    terms: list[PriceTerm]
    solution: Solution
    note: str

    @property
    def error(self) -> float:
        return float(np.mean(np.abs(self.solution.left_out_errors)))


@public()
def calibrate(measurements: PathLike, hardware: Chip | PathLike, uncounted: Uncounted | None = None) -> Calibration:
    """Fit a chip's energy prices to the runs in a CSV file.

    `uncounted` says whether the measured energy has `included` or `excluded` the events that have no column.
    """
    if uncounted is not None:
        uncounted = checked_choice(Option("uncounted"), uncounted, get_args(Uncounted))
    chip, data = load_hardware(hardware), read_measurements(measurements)
    origin = f"the {len(data.runs):,} runs of {Path(measurements).name}"
    with errors_at(measurements):
        if len(data.runs) < MIN_RUNS:
            raise InputError(f"it has {len(data.runs)} measured run(s). Give at least {MIN_RUNS}, and better 20.")
        terms, missing = event_terms(data.runs, chip)
        included = _included(missing, chip, uncounted, origin)
        fit = _best_fit([term for term in terms if term.amounts.any()], data, chip)
    prices = fitted_figures(fit.terms, fit.solution, origin)
    folded = without_double_counting(chip, {*prices, *included})
    about = {
        "name": SourcedFigure(value=f"{chip.name.removesuffix('-calibrated')}-calibrated"),
        "description": SourcedFigure(value=f"{chip.name}, with energy prices fitted to {origin}."),
    }
    calibrated = with_figures(chip, about | folded | included | prices)
    groups = [[key for j in sorted(group) for key in fit.terms[j].keys] for group in fit.solution.groups]
    groups += [list(t.keys) for t in fit.terms if len(t.keys) > 1 and not any(t.keys[0] in group for group in groups)]
    notes = [fit.note, *_notes(calibrated, data, prices, included, folded)]
    return Calibration(
        calibrated, prices, groups, fit.solution.errors.tolist(), fit.solution.left_out_errors.tolist(), notes
    )


def _included(
    missing: dict[str, list[str]], chip: Chip, uncounted: str | None, origin: str
) -> dict[str, SourcedFigure]:
    """Events without a column would be paid for twice: within the fitted prices, and at their own."""
    earlier = whole_prices(chip)
    priced = {count: keys for count, keys in missing.items() if any(earlier[key] != 0 for key in keys)}
    if priced and uncounted is None:
        raise InputError(
            f"it has no column for {', '.join(priced)}. Add them, or a column 'result' of saved results. ",
            with_options(
                "Or say whether the measured energy has those events in it: with {uncounted:included} the fitted "
                "prices carry their cost, and with {uncounted:excluded} they keep their own prices."
            ),
        )
    source = f"not counted in {origin}; at the user's word, its cost is inside the fitted prices"
    inside = SourcedFigure(value="0 J", standing="assumed", source=source)
    return {key: inside for keys in priced.values() for key in keys if uncounted == "included"}


def _best_fit(events: list[PriceTerm], data: Measurements, chip: Chip) -> _PriceFit:
    if not events:
        raise InputError("all its counts are 0. Give runs in which something happens.")
    earlier, energy = whole_prices(chip), np.array([run.energy_j for run in data.runs])

    def fit(terms: list[PriceTerm], note: str) -> _PriceFit:
        alike = [{earlier[key] for key in term.keys} for term in terms]
        was = [prices.pop() if len(prices) == 1 else None for prices in alike]
        return _PriceFit(terms, solve(np.column_stack([term.amounts for term in terms]), energy, was), note)

    seconds = _column([run.latency_s or run.simulated_latency_s for run in data.runs])
    if data.is_dynamic:
        return fit(events, "The measurements are dynamic, so the idle power was not fitted.")
    if seconds is None:
        return fit(events, "There are no latencies, so the energy was taken to be dynamic, with idle power taken off.")
    whole = fit(
        [*events, PriceTerm((IDLE,), seconds * chip.chips.width * chip.chips.height)],
        "The measurements were taken to hold the idle power of all cores. A result charges only those in use, and "
        "shows the whole chip's beside it.",
    )
    if (cores := _column([run.cores_used for run in data.runs])) is None:
        return whole
    used = fit(
        [*events, PriceTerm((IDLE,), seconds * cores / chip.mesh.n_cores)],
        "The measurements were taken to hold the idle power of only the cores in use, as that fits them far better.",
    )
    return used if used.error < whole.error / 2 - 1e-6 else whole


def _column(values: list[float | None]) -> Doubles | None:
    return np.array(values, float) if all(values) else None


def _notes(
    chip: Chip,
    data: Measurements,
    prices: dict[str, SourcedFigure],
    included: dict[str, SourcedFigure],
    folded: dict[str, SourcedFigure],
) -> list[str]:
    unknown, notes = unknown_prices(chip), []
    untouched = [key for key in whole_prices(chip) if key in chip.figures and key not in {*prices, *included, *unknown}]
    lists = {
        "No run speaks for these, so they cost what they did": untouched,
        with_options(
            "Still unknown, as is the energy of a run that needs one; measure such runs, or give it with {settings}"
        ): unknown,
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
    return notes + [f"{respelt(text)}: {', '.join(keys)}." for text, keys in lists.items() if keys]
