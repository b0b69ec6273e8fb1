"""Which encoding, steps and bins each kind of model gets."""

import math
from typing import Any

from neurosim.errors import InputError
from neurosim.training.examples import SAMPLED, Splits

FOR_ANN = {"frames": ("direct",), "events": ("intensity", "binary")}
FOR_CONVERTED = {"frames": (*SAMPLED, "direct"), "events": FOR_ANN["events"]}
FOR_SNN = {"frames": (*SAMPLED, "direct"), "events": ("spikes", "binary"), "series": ("spikes", "direct")}
STBP_STEPS = 8
_TIMED_RECORDINGS = 100


def choose(splits: Splits, choices: dict[str, Any], encoding: str | None, model: str) -> str:
    """The first choice is the default."""
    if splits.kind not in choices:
        raise InputError(f"{model} takes frames or event recordings, but these arrays have steps. Sum over them.")
    if encoding not in (None, *choices[splits.kind]):
        raise InputError(
            f"{model} cannot take {splits.kind} with --encoding {encoding}. "
            f"Choose from: {', '.join(choices[splits.kind])}."
        )
    return encoding or str(choices[splits.kind][0])


def ann_coding(splits: Splits, encoding: str | None) -> dict[str, Any]:
    """An ANN sees a whole recording as one image."""
    return {"encoding": choose(splits, FOR_ANN, encoding, "an ANN"), "steps": 1, "bin": None}


def snn_coding(splits: Splits, encoding: str | None) -> dict[str, Any]:
    settings, coding = splits.settings, {"encoding": choose(splits, FOR_SNN, encoding, "an SNN")}
    if splits.kind == "events" and settings.bin is None:
        steps = settings.steps or STBP_STEPS
        timed = splits.load("train", bin="100us", samples=min(settings.train_samples or 2**31, _TIMED_RECORDINGS))
        longest = timed.for_inputs({"input": splits.shape}).steps
        return coding | {"steps": steps, "bin": f"{math.ceil(longest / steps) * 100}us"}
    if splits.kind == "frames" or settings.steps:
        return coding | {"steps": settings.steps or STBP_STEPS}
    return coding | {"steps": splits.load("train", **coding).for_inputs({"input": splits.shape}).steps}
