"""What the ANN's energy rests on, in words."""

from neurosim.cost.ann import Workload
from neurosim.cost.ann_input import EACH_STEP, ONCE, Passes
from neurosim.hardware.schema import Hardware
from neurosim.hardware.units import render
from neurosim.network.model import Operand


def basis(workload: Workload) -> str:
    weight_bits, activation_bits = workload.widths
    sentences = [
        _passes(workload),
        f"Its accelerator has {weight_bits}-bit weights and {activation_bits}-bit activations; memory traffic and "
        "idle power are included.",
        *_waiting(workload),
        _zeros(workload),
        _technology(workload.hardware),
    ]
    return " ".join(sentences)


def _passes(workload: Workload) -> str:
    fewest, stated, most = workload.pass_range
    if workload.mean_passes(fewest) != workload.mean_passes(most):
        return (
            f"The ANN runs once if a sample is one picture ({render(workload.energy_j(fewest), 'J')}), and "
            f"{_times(workload, most)} if it is a series ({render(workload.energy_j(most), 'J')}). Its range covers "
            f"both, and its single figures are for running {_how_often(workload, stated)}."
        )
    why = "The network is recurrent, so the" if workload.is_recurrent and stated == EACH_STEP else "The"
    return f"{why} ANN runs {_how_often(workload, stated)}."


def _how_often(workload: Workload, passes: Passes) -> str:
    step_time_s = workload.data and workload.data.step_time_s
    if passes == ONCE:
        return "once for each sample"
    if passes == EACH_STEP or not step_time_s:
        return f"once for each step, so {_times(workload, passes)} for a sample"
    rate_hz = passes.per_step / step_time_s
    return f"at {rate_hz:g} Hz on steps of {render(step_time_s, 's')}, so {_times(workload, passes)} for a sample"


def _times(workload: Workload, passes: Passes) -> str:
    return f"{round(workload.mean_passes(passes), 1):,} time(s)"


def _waiting(workload: Workload) -> list[str]:
    if workload.paced_s <= workload.busy_s:
        return []
    return [f"It idles for the {render(workload.paced_s, 's')} that the chip's tick gives a sample."]


def _zeros(workload: Workload) -> str:
    chip = workload.hardware
    if not chip.ann.skips_zeros:
        return "It does not skip zeros."

    def standing(key: str) -> str:
        return chip.figures[key].standing or "as set"

    shares = (
        workload.nonzero_share(Operand(name), chip.ann, workload.pass_range.stated) for name in workload.input_names
    )
    inputs = " and ".join(f"{100 * share:.3g}%" for share in shares)
    source = "counted in the data" if workload.measures_inputs else standing("ann.nonzero_inputs")
    return (
        f"It skips zeros; non-zero are {inputs} of its inputs ({source}) and {chip.ann.nonzero_activations:.0%} of its "
        f"other activations ({standing('ann.nonzero_activations')})."
    )


def _technology(chip: Hardware) -> str:
    ann = chip.ann
    prices = f"Its prices are for {ann.process:g} nm"
    if ann.node != ann.process:
        prices += f", scaled by {ann.scale:.2f} to estimate {ann.node:g} nm"
    if chip.process is None:
        return f"{prices}, and {chip.name} names no process, so the technologies may differ."
    if chip.process != ann.node:
        return f"{prices}, and those of {chip.name} for {chip.process:g} nm, so the technologies differ."
    if ann.node != ann.process:
        return f"{prices}, the process of {chip.name}."
    return f"Both sides are at {ann.node:g} nm."
