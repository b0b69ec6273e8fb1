"""Converting an ANN for a chip, and what the SNN then achieves and costs by its number of steps."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import torch

from neurosim.data.inputs import Dataset
from neurosim.data.options import bin_ns
from neurosim.deploy.deployment import Numerics
from neurosim.engine.fabric import TimingModel
from neurosim.errors import InputError, choice
from neurosim.files import PathLike, check_writable, write_whole
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal
from neurosim.network.model import Network
from neurosim.result import Result
from neurosim.simulation.arguments import HardwareLike
from neurosim.simulation.running import run
from neurosim.training.ann import Ann, AnnLike, fitted_to, opened
from neurosim.training.baseline import MeasuredAnn, verdicts_on
from neurosim.training.calibration import START, Calibrator, calibration_samples
from neurosim.training.codings import FOR_CONVERTED, choose
from neurosim.training.examples import Splits
from neurosim.training.rows import Row, as_json, without_split_advice
from neurosim.training.session import seeded, torch_session
from neurosim.training.settings import EVENT_OPTIONS, RUN_OPTIONS, Settings

STEPS = 32
_FEWEST_STEPS = 4


@dataclass(frozen=True)
class Converted:
    network: Network = field(repr=False)
    rows: list[Row]
    """The ANN, and then the SNN for more and more steps."""
    verdicts: list[str]
    """Of the longest run against the ANN."""
    notes: list[str]
    results: list[Result] = field(repr=False)
    """The whole result behind each row of the SNN."""

    def to_json(self) -> str:
        return as_json(self.rows, verdicts=self.verdicts, notes=self.notes)


def figure_beside(network_file: PathLike) -> Path:
    return Path(f"{network_file}.svg")


def convert_model(
    given: AnnLike, data: Any, hardware: HardwareLike, out: PathLike | None, options: dict[str, Any]
) -> Converted:
    from neurosim.drawing import rendered
    from neurosim.training.figures import steps_figure

    settings, chip, model = checked_settings(options), load_hardware(hardware), opened(given)
    for file in () if out is None else (Path(out), figure_beside(out)):
        check_writable(file, settings.overwrite)
    splits = splits_for(model, data, settings)
    with torch_session(settings) as device:
        ann = fitted_to(splits, model)
        coding = converted_coding(splits, ann, settings.encoding, settings.steps or settings.converted_steps)
        test = splits.load("test", **coding)
        network = convert_ann(ann, splits, coding, chip, device)
        if out is not None:
            network.save(out, settings.overwrite)
        baseline = MeasuredAnn.of("ANN", ann, splits, chip)
    lengths = sorted({max(coding["steps"] >> i, min(_FEWEST_STEPS, coding["steps"])) for i in range(16)})
    results = [run_on(chip, network, replace(test, requested_steps=n, accounts={}), settings) for n in lengths]
    rows = [baseline.row(results), *(Row.of_snn("converted", result) for result in results)]
    if out is not None:
        write_whole(figure_beside(out), rendered(lambda: steps_figure(rows)), settings.overwrite)
    verdicts = verdicts_on([baseline], {f"{results[-1].steps} steps": results[-1]})
    return Converted(
        network, rows, verdicts, [*baseline.notes(results), *without_split_advice(results[-1].notes)], results
    )


def checked_settings(options: dict[str, Any]) -> Settings:
    """A mistyped option of the last stage must not cost a training."""
    settings = Settings.of(options)
    choice("--numerics", settings.numerics, get_args(Numerics))
    choice("--timing", settings.timing, get_args(TimingModel))
    bin_ns(settings.bin)
    Goal.of(**{key: getattr(settings, key) for key in ("objective", "effort", "max_cores", "pins", "seed")})
    return settings


def splits_for(model: object, data: Any, settings: Settings) -> Splits:
    """Recordings are cropped, flipped and so on as they were when the ANN was trained, unless told otherwise."""
    known = model.data_options if isinstance(model, Ann) else {}
    inherited = {key: known[key] for key in EVENT_OPTIONS if key in known and getattr(settings, key) is None}
    return Splits(data, settings.but(**inherited))


def converted_coding(splits: Splits, ann: Ann | None, encoding: str | None, steps: int | None) -> dict[str, Any]:
    trained_on = ann.data_options.get("encoding") if ann and splits.kind == "events" else None
    if trained_on and encoding not in (None, trained_on):
        raise InputError(f"the ANN was trained with --encoding {trained_on}, not {encoding}. Leave the option out.")
    chosen = choose(splits, FOR_CONVERTED, encoding or trained_on, "a converted SNN")
    return {"encoding": chosen, "steps": steps or STEPS, "bin": None}


def convert_ann(ann: Ann, splits: Splits, coding: dict[str, Any], chip: Hardware, device: torch.device) -> Network:
    """Calibrated on samples from all over the training split, with the reset that the chip has."""
    settings, encoding, steps = splits.settings, coding["encoding"], coding["steps"]
    resets = (*chip.neuron.reset, *chip.neuron.second_compartment)
    can_subtract = settings.numerics.lower() == "float" or "subtract" in resets
    reset = settings.reset or ("subtract" if can_subtract else "zero")
    examples = splits.examples("train", **coding | {"steps": 1})
    order = torch.randperm(len(examples.labels), generator=seeded("cpu", settings.seed))
    frames = examples.values[order[: calibration_samples(ann.chain.structure, steps)]]
    settings.log(f"Converting for {steps} steps and reset '{reset}', on {len(frames):,} training samples.")
    calibrator = Calibrator(encoding, steps, reset == "subtract", settings.percentile)
    chain = calibrator.converted(ann.chain.to(device), frames.to(device), seeded(device, settings.seed))
    network = chain.network("converted", v_rest=START, reset=reset)
    return splits.remembered_by(network, **coding)


def run_on(chip: Hardware, network: Network, test: Dataset, settings: Settings) -> Result:
    settings.log(f"Running {network.name} on {chip.name}: {test.samples:,} samples of {test.requested_steps} steps.")
    if test.step_time_s is None:
        # No row uses the ANN's rate, so it is no reason to refuse a run after all the training.
        chip = load_hardware(chip, {"ann.rate": "none"}) if chip.ann.rate else chip
    return run(network, test, chip, **settings.pick(*RUN_OPTIONS))
