"""A fit's prices as figures of a hardware YAML."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from operator import attrgetter

from quantiphy import Quantity

from neurosim.calibration.solver import Solution
from neurosim.calibration.terms import Term
from neurosim.cost.energy import Prices
from neurosim.hardware.loading import at_ends_of_ranges
from neurosim.hardware.schema import Figure, Hardware, Standing

IDLE = "power.idle"
_DIGITS = 5


def whole_prices(chip: Hardware) -> dict[str, float | None]:
    """What a meter sees: each price with its SRAM accesses, and the idle power with leakage and clock."""
    prices = Prices.of(chip)
    idle = prices.chip_power
    return {f"energy.{event}": price for event, price in prices.events.items()} | {IDLE: idle}


def fitted_figures(terms: list[Term], solution: Solution, origin: str) -> dict[str, Figure]:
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


def without_double_counting(chip: Hardware, replaced: set[str]) -> dict[str, Figure]:
    """A measured price includes the memory's share, so the models that would add it again are switched off.

    The prices that were not replaced take their share into themselves, and so cost what they did.
    """
    off = {"sram.leakage_per_bit": "0 W", "power.per_cycle": "none"} if IDLE in replaced else {}
    off = {key: value for key, value in (off | {"sram.energy_per_bit": "0 J"}).items() if attrgetter(key)(chip)}
    source = "included in the energy and power sections since calibration"
    figures = {key: Figure(value=value, standing="specified", source=source) for key, value in off.items()}
    low, high = at_ends_of_ranges(chip)
    for key, *amounts in zip(whole_prices(chip), *(whole_prices(c).values() for c in (low, chip, high)), strict=True):
        if "sram.energy_per_bit" in off and key not in {*replaced, IDLE} and None not in amounts:
            own, sram = chip.figures[key], chip.figures["sram.energy_per_bit"]
            standing = sram.standing if sram.standing == "assumed" else own.standing
            least, value, most = (amount or 0.0 for amount in amounts)
            text = f"{own.source or chip.name}; with its SRAM accesses"
            figures[key] = _figure(key, least, value, most, standing, text)
    return figures


def _figure(key: str, low: float, value: float, high: float, standing: Standing | None, source: str) -> Figure:
    def text(amount: float, rounding: str) -> str:
        rounded = float(Context(_DIGITS, rounding).create_decimal(f"{amount:.12g}"))
        return str(Quantity(rounded, "W" if key == IDLE else "J").render(prec=_DIGITS))

    ends = text(min(low, value), ROUND_FLOOR), text(max(high, value), ROUND_CEILING)
    return Figure(value=text(value, ROUND_HALF_EVEN), range=ends, standing=standing, source=source)
