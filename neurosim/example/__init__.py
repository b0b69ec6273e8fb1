"""A small spiking MNIST network, and 200 digits that it was not trained on.

The digits are from MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges. `scripts/make_example.py`
makes both files.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from neurosim.data.dataset import Dataset, load_data
from neurosim.network.importers.nir_exchange import load_network
from neurosim.network.model import Network

NETWORK = Path(__file__).with_name("mnist.nir")
DIGITS = Path(__file__).with_name("digits.npz")
ENCODING = "bernoulli"
STEPS = 20


def example_network() -> Network:
    return load_network(NETWORK)


def example_data(*, encoding: str | None = None, steps: int | None = None, **options: Any) -> Dataset:
    """Takes the options of `load_data`."""
    steps = STEPS if steps is None else steps
    digits = load_data(DIGITS, encoding=encoding or ENCODING, steps=steps, **options)
    return replace(digits, name="built-in MNIST digits")
