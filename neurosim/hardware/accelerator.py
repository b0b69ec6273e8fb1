"""The `ann` section: the accelerator that runs the same network as an ANN. Its defaults are in `ann.yaml`."""

from typing import Annotated

from pydantic import Field

from neurosim.hardware.sections import Section
from neurosim.hardware.values import Evidence, Hertz, Joules, Nanometres, Optional, OrChips, Size, Watts, Width

Bits = Annotated[Width, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Factor = Annotated[float, Field(ge=1, le=1e9)]
Exponent = Annotated[float, Field(ge=0, le=3)]


class Accelerator(Section):
    evidence: Evidence = "model"
    """Where a file leaves it out, it follows from the standings of the prices."""
    process: Nanometres
    scaled_to: Optional[Nanometres] = None
    process_exponent: Exponent
    weight_bits: OrChips[Bits]
    activation_bits: OrChips[Bits]
    accumulator_bits: Bits
    multiply: Joules
    add: Joules
    register_per_bit: Joules
    sram_per_bit: Joules
    sram_reference_size: Size
    sram_size_exponent: Exponent
    overhead: Factor
    weight_memory: OrChips[Size]
    activation_memory: Size
    weight_reuse: Factor
    activation_reuse: Factor
    skips_zeros: bool
    nonzero_activations: Share
    nonzero_inputs: Share
    idle: Watts
    mac_rate: Hertz
    event_rate: Hertz
    rate: Optional[Hertz] = None

    @property
    def node(self) -> float:
        """The process for which it is priced, after any scaling."""
        return self.scaled_to or self.process

    @property
    def scale(self) -> float:
        """The factor on its dynamic energy that takes it to that node."""
        return float((self.node / self.process) ** self.process_exponent)

    def sram_bit_j(self, memory_bits: int) -> float:
        """Return the energy to read or write one bit of a memory of that size."""
        return float(self.sram_per_bit * (memory_bits / self.sram_reference_size) ** self.sram_size_exponent)
