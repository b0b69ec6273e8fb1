"""Training ANNs and SNNs, converting the one to the other, and comparing them.

Only a call of one of these functions imports torch. Their `options` are the fields of `TrainingSettings`.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from neurosim.common.files import PathLike
from neurosim.common.messages import DATA_OPTIONS, public
from neurosim.errors import need_torch
from neurosim.hardware.loader import DEFAULT_PRESET

if TYPE_CHECKING:
    from neurosim.experiment.config import ChipLike, NetworkLike
    from neurosim.training.ann import AnnLike
    from neurosim.training.comparison import Comparison
    from neurosim.training.conversion import Converted
    from neurosim.training.trainer import Trained

_OPTIONS = (*DATA_OPTIONS, "reset")
"""Those of other functions that these take as keywords too."""


@public(*_OPTIONS)
def train(structure: str, data: Any, *, model: str = "snn", out: PathLike | None = None, **options: Any) -> "Trained":
    """Train an "snn" by STBP or an "ann" by back-propagation, and test it on the test split.

    With `out`, the model is saved there, and a checkpoint beside it after each epoch.
    """
    need_torch("train")
    from neurosim.training.trainer import train_model

    return train_model(structure, data, model, out, options)


@public(*_OPTIONS)
def convert(
    ann: "AnnLike", data: Any, hardware: "ChipLike" = DEFAULT_PRESET, *, out: PathLike | None = None, **options: Any
) -> "Converted":
    """Turn a saved ANN or a PyTorch module into an SNN for the `hardware`, and run it there for several lengths."""
    need_torch("convert")
    from neurosim.training.conversion import convert_model

    return convert_model(ann, data, hardware, out, options)


@public(*_OPTIONS)
def compare(
    structure: str | None,
    data: Any,
    hardware: "ChipLike" = DEFAULT_PRESET,
    *,
    anns: "Sequence[AnnLike]" = (),
    converted: "NetworkLike | None" = None,
    snn: "NetworkLike | None" = None,
    out: PathLike | None = None,
    **options: Any,
) -> "Comparison":
    """The three frame models or the three event models. Those that are not given are trained."""
    need_torch("compare")
    from neurosim.training.comparison import compare_models

    return compare_models(structure, data, hardware, anns, converted, snn, out, options)
