"""Networks from snnTorch, SpikingJelly and Sinabs modules. Only a call of `from_torch` imports torch."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from neurosim.errors import InputError, at
from neurosim.network.model import Network

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, nn


def need_torch(task: str) -> None:
    if find_spec("torch") is None:
        raise InputError(f"{task} needs PyTorch. Install it with: pip install torch")


def from_torch(model: "nn.Module", example_input: "Tensor | ArrayLike") -> Network:
    """Follow one forward pass of `model` in evaluation mode, and check the network against the spikes that it gave.

    `example_input` is a small batch, as the model takes it. The model is left as it was.
    """
    need_torch("from_torch")
    from neurosim.torch_import.check import checked_network

    with at(type(model).__name__):
        return checked_network(model, example_input)
