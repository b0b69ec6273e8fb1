"""Everything that the rows depend on, loaded and checked before any work."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Indices
from neurosim.common.digests import digest
from neurosim.common.files import PathLike
from neurosim.common.messages import with_options
from neurosim.cost.ann_input import AnnInput
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Numerics, candidate_deployments
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.errors import InputError
from neurosim.experiment.accuracy import second_is_as_near
from neurosim.experiment.cluster import batch_size, code_version, in_memory
from neurosim.experiment.config import ChipLike, DataLike, NetworkLike, TimingBudget, network_and_inputs
from neurosim.experiment.notes import notes_on_reading
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.mapping.core_mapping import CoreMapping, MappingFile
from neurosim.mapping.search.goal import MapperGoal
from neurosim.network.model import Network
from neurosim.sweep.space import OTHER_KEYS, Axis, Space

_DESIGNS_TRIED = 200


class Workload(NamedTuple):
    network: Network
    inputs: Inputs
    ann_input: AnnInput
    mapping: CoreMapping | None = None
    notes: tuple[str, ...] = ()


def _values(axes: Sequence[Axis], key: str, otherwise: Any) -> tuple[Any, ...]:
    return next((axis.values for axis in axes if axis.key == key), (otherwise,))


def load_workloads(
    axes: Sequence[Axis], network: NetworkLike | None, data: DataLike | None, host: HostLayers = None
) -> dict[tuple[int, int], Workload]:
    """By the numbers of the `network` and of the `steps`."""
    workloads = {}
    for i, given in enumerate(_values(axes, "network", network)):
        own, own_data = given if isinstance(given, tuple | list) else (given, data)
        loaded, inputs = network_and_inputs(own, own_data)
        for j, steps in enumerate(_values(axes, "steps", inputs.data.requested_steps)):
            dataset = replace(inputs.data, requested_steps=steps, accounts={})
            trained, own_inputs = network_and_inputs(keep_on_host(loaded, host), dataset)
            workloads[i, j] = Workload(trained, own_inputs, AnnInput.of(trained, own_inputs))
    return workloads


def load_chips(axes: Sequence[Axis], hardware: ChipLike, settings: Mapping[str, object] | None) -> list[Chip]:
    return [load_hardware(chip, settings) for chip in _values(axes, "hw", hardware)]


@dataclass(frozen=True, eq=False)
class SweepPlan:
    """A point is a row of `Space.points`."""

    axes: tuple[Axis, ...]
    workloads: dict[tuple[int, int], Workload]
    chips: list[Chip]
    base_goal: MapperGoal
    numerics: Numerics
    budget: TimingBudget

    def _number(self, point: Indices, key: str) -> int:
        return next((int(n) for axis, n in zip(self.axes, point, strict=True) if axis.key == key), 0)

    def workload_key(self, point: Indices) -> tuple[int, int]:
        return self._number(point, "network"), self._number(point, "steps")

    def goal(self, point: Indices) -> MapperGoal:
        objectives = _values(self.axes, "objective", self.base_goal.objective)
        return replace(self.base_goal, objective=objectives[self._number(point, "objective")])

    def chip(self, point: Indices) -> Chip:
        pairs = zip(self.axes, point, strict=True)
        settings = {axis.key: axis.labels[n] for axis, n in pairs if axis.key not in OTHER_KEYS}
        return load_hardware(self.chips[self._number(point, "hw")], settings, option="vary")

    def check_knows(self, keys: Collection[str]) -> None:
        """Refuse to judge designs by a figure that none of them will have."""
        if "accuracy" in keys and all(own.inputs.data.labels is None for own in self.workloads.values()):
            raise InputError("the input has no labels, so no design has an accuracy. Add labels, or use 'agreement'.")
        has_area = any(chip.area.core is not None for chip in self.chips) or any(
            a.key == "area.core" for a in self.axes
        )
        if "area_mm2" in keys and not has_area:
            raise InputError(
                f"the area of {self.chips[0].name} is unknown. ",
                with_options("Add {settings:area.core=...}, or use 'cores'."),
            )

    def some_chip(self, space: Space) -> Chip:
        """Keys that clash in a few designs make rows with that reason; if they do in all, the sweep is refused."""
        faults = []
        for first in np.random.default_rng(0).permutation(space.starts[:-1])[:_DESIGNS_TRIED]:
            try:
                return self.chip(space.points[first])
            except InputError as error:
                faults.append(error)
        raise faults[0]

    def with_mapping(self, mapping: CoreMapping | PathLike, chip: Chip) -> "SweepPlan":
        for objective in _values(self.axes, "objective", self.base_goal.objective):
            replace(self.base_goal, objective=objective).refuse_beside_mapping()

        def mapped_by_it(own: Workload) -> Workload:
            if isinstance(mapping, CoreMapping):
                return own._replace(mapping=mapping)
            file = MappingFile.read(mapping)
            file.check_chips(chip.mesh)
            mapped_layers = file.layer_names(own.network)
            offered = candidate_deployments(
                own.network, chip, own.inputs, self.numerics, second_is_as_near, mapped_layers=mapped_layers
            )
            deployment, _ = next(offered)
            return own._replace(mapping=file.for_network(deployment.deployed.network), notes=file.notes)

        return replace(self, workloads={key: mapped_by_it(own) for key, own in self.workloads.items()})

    def with_notes(self) -> "SweepPlan":
        """With each workload's notes. Call this after `fingerprint`, as some need a pass over the input."""
        noted = {
            key: own._replace(notes=(*notes_on_reading(own.network, own.inputs), *own.notes))
            for key, own in self.workloads.items()
        }
        return replace(self, workloads=noted)

    def portable(self) -> "SweepPlan":
        """For workers, which cannot open our files."""
        held = {key: own._replace(inputs=in_memory(own.network, own.inputs)) for key, own in self.workloads.items()}
        axes = tuple(replace(axis, values=()) if axis.key in ("network", "hw") else axis for axis in self.axes)
        return replace(self, axes=axes, workloads=held)

    def fingerprint(self, space: Space, timing: str) -> str:
        """Of contents, not of names or dates: it reads the whole input. It starts with the `code_version`."""
        axes = [(axis.key, axis.labels) for axis in self.axes]
        settings = (axes, space.points, [chip.figures for chip in self.chips], self.base_goal, self.numerics, timing)
        contents = digest(np.__version__, settings, self.budget, map(_contents, self.workloads.values()))
        return f"{code_version()}:{contents}"


def _contents(workload: Workload) -> Iterator[object]:
    network, inputs, ann_input, mapping, _ = workload
    yield network, mapping, inputs.steps, inputs.data.real_valued, inputs.data.labels
    yield ann_input.lengths, ann_input.sample_kind, ann_input.step_time_s, ann_input.drawn
    yield from (encode() for encode in inputs.batches(batch_size(network, inputs)))
