"""A trained ANN's row: its accuracy, and its cost on the chip's accelerator."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neurosim.cost.ann import Workload
from neurosim.cost.ann_basis import basis
from neurosim.cost.ann_verdict import judge
from neurosim.data.inputs import Dataset
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.report.versus_ann import remedies, verdict_line
from neurosim.result import Baseline, Result
from neurosim.training.ann import Ann
from neurosim.training.chain import Chain
from neurosim.training.codings import ann_coding
from neurosim.training.examples import Splits, dense_batches
from neurosim.training.rows import Row

_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class MeasuredAnn:
    """A trained ANN that was run on the test data. It sees each sample once, as its accuracy is that of one pass."""

    title: str
    workload: Workload
    """With the zeros that were counted."""
    test: Dataset
    accuracy: float
    deployed_accuracy: float | None
    counted_keys: list[str]

    @classmethod
    def of(cls, title: str, ann: Ann, splits: Splits, chip: Hardware) -> "MeasuredAnn":
        known = ann.data_options.get("encoding")
        coding = ann_coding(splits, known or (splits.settings.encoding if splits.kind == "events" else None))
        test = splits.load("test", **coding)
        network = ann.chain.network(title)
        deployed, shares = _on_accelerator(ann.chain, test, Workload.of(network, chip))
        counted = {key: share for key, share in shares.items() if chip.figures[key].standing == "assumed"}
        return cls(
            title=title,
            workload=Workload.of(network, load_hardware(chip, counted)),
            test=test,
            accuracy=ann.accuracy(test),
            deployed_accuracy=deployed if splits.settings.numerics.lower() == "chip" else None,
            counted_keys=list(counted),
        )

    def row(self, snns: Iterable[Result]) -> Row:
        workload = self._beside(snns)
        costs = workload.cost()
        low, high = workload.energy_range()
        return Row(
            model=self.title,
            encoding=self.test.encoding,
            steps=None,
            samples=self.test.samples,
            accuracy=self.accuracy,
            deployed_accuracy=self.deployed_accuracy,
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
            latency_s=workload.busy_s,
            hardware="ANN accelerator",
        )

    def notes(self, snns: Iterable[Result]) -> list[str]:
        """Return what its row rests on."""
        ann = self.workload.hardware.ann
        note = f"{self.title}: {basis(self._beside(snns))}".removeprefix("ANN: ")
        if self.counted_keys and ann.skips_zeros:
            note += f" {' and '.join(self.counted_keys)} were set from the test data."
        unused = ["ann.rate is not used, as the ANN's accuracy is that of one pass."] if ann.rate else []
        return [note, *unused]

    def standing_of(self, snn: Result) -> Baseline:
        """Return the SNN's comparison with an ANN, with the verdict against this one over the chip's layers."""
        whole = self._beside([snn])
        hosted = list(snn.host.layers) if snn.host else []
        on_chip = {name: layer for name, layer in whole.layers.items() if name not in hosted}
        if on_chip and set(hosted) <= whole.layers.keys():
            verdict = judge(
                replace(whole, layers=on_chip, host_layers=hosted),
                snn.energy_j.total,
                snn.trust.energy_j,
                snn.cores_used,
                snn.is_silent,
            )
        else:
            # This ANN has other layers, so no part of it stands for the chip's work.
            verdict = judge(whole, None, None, snn.cores_used, snn.is_silent)
        return snn.ann.model_copy(update=verdict._asdict())

    def _beside(self, snns: Iterable[Result]) -> Workload:
        """Under a fixed tick, the accelerator idles for as long as the chip does with the shortest of the SNNs."""
        chip_steps = min((snn.mean_chip_steps for snn in snns), default=0)
        return replace(self.workload, paced_s=chip_steps * self.workload.hardware.tick_s)


def verdicts_on(anns: Sequence[MeasuredAnn], snns: Mapping[str, Result]) -> list[str]:
    """Return each SNN's verdict against each ANN, and then what would settle those that are undecided."""
    standings = {f"{title} against {ann.title}": ann.standing_of(snn) for title, snn in snns.items() for ann in anns}
    lines = [f"{pair}: {verdict_line(standing)}." for pair, standing in standings.items()]
    undecided = (standing for standing in standings.values() if standing.verdict == "undecided")
    return [*lines, *dict.fromkeys(f"To settle it: {remedies(standing)}" for standing in undecided)]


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
