"""Where a network would run that a chip lacks something for. Nothing is offered before it has been mapped."""

from collections.abc import Callable, Iterator

from neurosim.deploy.capabilities import UnsupportedError
from neurosim.deploy.host import as_options, keep_on_host, layers_after, layers_before
from neurosim.hardware.loading import list_hardware
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network

Fits = Callable[[Network, Hardware], bool]

_MOST_HOST_OPTIONS = 8
"""With more, so much of the network is on the host that the run says little about the chip."""


def with_alternatives(error: UnsupportedError, network: Network, hardware: Hardware, fits: Fits) -> UnsupportedError:
    """The same refusal, with a preset that runs the network and with layers that the host could take."""
    ways = []
    # A preset without a limit on its memory stands for another simulator's rules, not for a chip.
    presets = [preset for preset in list_hardware() if preset.core.synapse_memory is not None]
    for preset in sorted(presets, key=_assumed_share):
        if fits(network, preset):
            ways.append(f"with --hw {preset.name}")
            break
    for names in _ends_that_hold(error.layers, network):
        if len(names) <= _MOST_HOST_OPTIONS and fits(keep_on_host(network, names), hardware):
            ways.append(f"on {hardware.name} with {as_options(names)}")
            break
    if not ways:
        return error
    return UnsupportedError(f"{error} As it is, the network fits {', or '.join(ways)}.", error.needs, error.layers)


def _assumed_share(chip: Hardware) -> float:
    """A chip of which more is known is offered first, and an imagined one last."""
    return sum(figure.standing == "assumed" for figure in chip.figures.values()) / len(chip.figures)


def _ends_that_hold(blocked: list[str], network: Network) -> Iterator[list[str]]:
    """Sets of first and last layers that include the `blocked` ones, by their rising number of neurons."""
    choices = []
    for cut in range(len(blocked) + 1):
        names = set(blocked)
        for name in blocked[:cut]:
            names.update(layers_before(network, name))
        for name in blocked[cut:]:
            names.update(layers_after(network, name))
        choices.append(tuple(layer.name for layer in network.layers if layer.name in names))
    for choice in sorted(dict.fromkeys(choices), key=lambda names: sum(network[name].size for name in names)):
        yield list(choice)
