"""A trained ANN's row: its own accuracy, and the costs that every result gives for an ANN."""

from neurosim.cost.ann import Workload
from neurosim.cost.ann_verdict import basis
from neurosim.hardware.schema import Hardware
from neurosim.training.ann import Ann
from neurosim.training.codings import ann_coding
from neurosim.training.examples import Splits
from neurosim.training.rows import Row


def ann_row(title: str, ann: Ann, splits: Splits, chip: Hardware) -> tuple[Row, list[str]]:
    """And the notes that its figures call for."""
    known = ann.data_options.get("encoding")
    coding = ann_coding(splits, known or (splits.settings.encoding if splits.kind == "events" else None))
    test, network = splits.load("test", **coding), ann.chain.network(title)
    # Its accuracy is that of one frame for each sample, so its cost is too.
    workload = Workload.of(network, chip.with_values({"ann.rate": None}))
    costs = workload.cost()
    row = Row(
        model=title,
        encoding=test.encoding,
        steps=None,
        samples=test.samples,
        accuracy=ann.accuracy(test, splits.raw_scale(test.encoding)),
        deployed_accuracy=None,
        weight_bits=costs.memory_bits.weights,
        activation_bits=costs.memory_bits.activations,
        potential_bits=None,
        spike_bits=None,
        spikes=None,
        multiplies=costs.macs,
        adds=costs.adds,
        energy_j=costs.energy_j,
        latency_s=None,
        hardware="ANN accelerator",
    )
    return row, [basis(workload)]
