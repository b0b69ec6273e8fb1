"""A trained ANN's row: its accuracy, and its cost on the chip's accelerator."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosim.cost.ann import Workload
from neurosim.cost.ann_verdict import basis
from neurosim.data.inputs import Dataset
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.training.ann import Ann
from neurosim.training.chain import Chain
from neurosim.training.codings import ann_coding
from neurosim.training.examples import Splits, dense_batches
from neurosim.training.rows import Row

_LEAST_SHARE = 1e-4


def ann_row(title: str, ann: Ann, splits: Splits, chip: Hardware) -> tuple[Row, list[str]]:
    """And the notes that its figures call for."""
    known = ann.data_options.get("encoding")
    coding = ann_coding(splits, known or (splits.settings.encoding if splits.kind == "events" else None))
    test, network = splits.load("test", **coding), ann.chain.network(title)
    scale, assumed = splits.raw_scale(test.encoding), Workload.of(network, chip)
    deployed, shares = _on_accelerator(ann.chain.for_inputs_times(scale), test, assumed)
    measured = {key: share for key, share in shares.items() if chip.figures[key].standing == "assumed"}
    # Its accuracy is that of one frame for each sample, so its cost is too.
    workload = Workload.of(network, load_hardware(chip, measured).with_values({"ann.rate": None}))
    costs, (low, high) = workload.cost(), workload.energy_range()
    row = Row(
        model=title,
        encoding=test.encoding,
        steps=None,
        samples=test.samples,
        accuracy=ann.accuracy(test, scale),
        deployed_accuracy=deployed if splits.settings.numerics.lower() == "chip" else None,
        weight_bits=costs.memory_bits.weights,
        activation_bits=costs.memory_bits.activations,
        potential_bits=None,
        spike_bits=None,
        spikes=None,
        multiplies=costs.macs,
        adds=costs.adds,
        energy_j=costs.energy_j,
        energy_low_j=low,
        energy_high_j=high,
        customary_energy_j=costs.customary_energy_j,
        latency_s=_seconds(workload),
        hardware="ANN accelerator",
    )
    counted = f" {' and '.join(measured)} were set from the test data." if measured and chip.ann.skips_zeros else ""
    unused = ["ann.rate is not used, as the ANN's accuracy is that of one pass."] if chip.ann.rate else []
    return row, [f"{title}: {basis(workload)}{counted}".removeprefix("ANN: "), *unused]


def _seconds(workload: Workload) -> float:
    """The time for which the accelerator's idle power is charged, found as the energy of 1 W."""
    one_watt = Workload(workload.layers, workload.hardware.with_values({"ann.idle": 1.0}), None, None)
    return one_watt.cost().energy_parts_j.static


@torch.no_grad()
def _on_accelerator(chain: Chain, test: Dataset, workload: Workload) -> tuple[float, dict[str, float]]:
    """The accuracy at the accelerator's widths, and the shares of its MACs that have a non-zero operand."""
    (weight_bits, activation_bits), shapes = workload.widths, chain.structure.shapes
    chain = Chain(chain.structure, [_rounded(w[None], weight_bits, True)[0] for w in chain.weights], chain.biases)
    classes, nonzero = [], np.zeros(len(chain.weights))
    for batch in dense_batches(test, shapes[0], max(map(math.prod, shapes))):
        *operands, scores = _operands(chain, batch[:, 0], activation_bits)
        nonzero += [int(x.count_nonzero()) / x[0].numel() / test.samples for x in operands]
        classes.append(scores.argmax(1))
    macs = [workload.layers[name].macs for name in chain.structure.names]
    shares = {"ann.nonzero_inputs": nonzero[0]}
    if len(macs) > 1:
        shares["ann.nonzero_activations"] = np.average(nonzero[1:], weights=macs[1:])
    accuracy = float((torch.cat(classes).numpy() == test.labels).mean())
    return accuracy, {key: max(round(float(share), 4), _LEAST_SHARE) for key, share in shares.items()}


def _operands(chain: Chain, values: Tensor, bits: int) -> Iterator[Tensor]:
    """What each layer's weights multiply, and then the scores."""
    for i, layer in enumerate(chain.structure.layers):
        values = _rounded(values.relu_() if i else values, bits, not i and bool(values.min() < 0))
        yield functional.avg_pool2d(values, layer.pool) if layer.pool > 1 else values
        values = chain.current(i, values)
    yield values


def _rounded(rows: Tensor, bits: int, signed: bool) -> Tensor:
    """Each row on an even grid up to its largest magnitude."""
    largest = rows.abs().amax(tuple(range(1, rows.ndim)), keepdim=True)
    step = (largest / max(2.0 ** (bits - signed) - 1, 1)).clamp(min=1e-30)
    return (rows / step).round_().mul_(step)
