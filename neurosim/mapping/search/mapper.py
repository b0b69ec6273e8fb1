"""The automatic mapper: the problem that it is given, and the mappings that it offers to the checker."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from neurosim.common.messages import with_options
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.jit import compile_seconds
from neurosim.errors import DoesNotFitError, InputError, NeurosimError
from neurosim.hardware.chip import Chip
from neurosim.hardware.synapse_memory import RowMemory
from neurosim.mapping.checker import FittedNetwork, check_mapping, refuse_hopeless
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.attempts import Partitioner
from neurosim.mapping.search.core_count import CoreCountSearch, search_plan
from neurosim.mapping.search.demands import NeuronDemands
from neurosim.mapping.search.goal import MapperGoal, mapping_key
from neurosim.mapping.search.placement import pinned_places, place_whole_layers
from neurosim.mapping.search.profile import ActivityProfile, Scenarios, profile_layout
from neurosim.mapping.search.slicing import slice_layers
from neurosim.network.connectivity import Kernel

_OFFERED_ATTEMPTS = 3  # The checker seldom refuses what the search found to fit.
_SPARE_SHARES = (0.9, 0.6, 0.3)  # Of spare cores to deal out, in turn: cuts round up, and finer ones take more axons.


@dataclass(frozen=True, eq=False)
class MappingProblem:
    """A deployed network, the chip to map it onto, and what the user wants of the mapping."""

    deployed: DeployedNetwork
    chip: Chip
    goal: MapperGoal
    fewest_cores: int  # A lower bound.

    @classmethod
    def of(cls, deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> "MappingProblem":
        """Raise a `DoesNotFitError` at once if the chip's totals rule out every mapping."""
        if chip.core.whole_layers:
            return cls(deployed, chip, goal, len(deployed.network.layers))
        return cls(deployed, chip, goal, refuse_hopeless(deployed, chip, goal.available(chip)))

    @property
    def needs_profile(self) -> bool:
        """False where each layer takes a whole core, as there is then no load to balance."""
        return not self.chip.core.whole_layers

    @property
    def key(self) -> Hashable:
        """Problems with equal keys have the same answer, for one trained network and one input."""
        wiring = [projection.connectivity for projection in self.deployed.network.projections]
        storage = tuple((isinstance(each, Kernel), each.is_listed) for each in wiring)
        return self.goal, self.chip.name, mapping_key(self.chip, self.goal), profile_layout(self.deployed), storage

    def solve(self, profile: ActivityProfile | None) -> FittedNetwork:
        """Return the best mapping found that the checker accepts. Without a `profile`, activity is assumed."""
        if not self.needs_profile:
            mapping = place_whole_layers(self.deployed, self.chip, self.goal)
            return check_mapping(self.deployed, self.chip, mapping, "network")
        subject = "pinned network" if self.goal.pins else "network"
        refusal: NeurosimError = InputError(with_options("the network is too large to map with {pins}. Leave it out."))
        with compile_seconds():
            for mapping in self._candidates(profile):
                try:
                    return check_mapping(self.deployed, self.chip, mapping, subject, self.goal.max_cores)
                except DoesNotFitError as error:
                    refusal = error
        raise refusal

    def _candidates(self, profile: ActivityProfile | None) -> Iterator[CoreMapping]:
        """Yield the best first. The last is the one whose faults to report, if the checker accepts none."""
        goal = self.goal
        available = goal.available(self.chip)
        pinned = pinned_places(goal, self.deployed.network, self.chip)
        if profile:
            scenarios = Scenarios.measured(profile, self.deployed, self.chip)
        else:
            scenarios = Scenarios.assumed(self.deployed)
        demands = NeuronDemands(self.deployed, self.chip, goal.objective, scenarios)
        if not pinned and _has_too_many_rows(demands, available):
            yield from _sliced_by_work(demands, goal)
            return

        plan = search_plan(goal.effort, self.deployed.routed, has_tick=bool(demands.costs.tick))
        partitioner = Partitioner(demands, pinned, goal.seed, profile, plan.rehearses)
        fewest = max(self.fewest_cores, goal.n_pinned_cores)
        most = max(fewest, min(available, int(demands.on_chip.sum())))
        search = CoreCountSearch(partitioner, plan, fewest, most)
        ranked = search.fewest_cores() if goal.objective == "cores" else search.best()

        if not pinned and goal.objective == "cores" and ranked and ranked[0].n_cores > fewest:
            with suppress(DoesNotFitError):
                yield slice_layers(self.deployed, self.chip, ranked[0].n_cores - 1)
        yield from map(partitioner.mapping, ranked[:_OFFERED_ATTEMPTS])
        # The search counts shared axons with caution, so the checker may accept what it could not.
        if failed := [attempt for attempt in search.attempts if attempt.excess]:
            yield partitioner.mapping(min(failed, key=lambda attempt: attempt.excess))
        if not pinned:
            yield slice_layers(self.deployed, self.chip, available)


def fits_in_slices(deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> bool:
    """Return whether the mapper's last resort fits, which shows without a search that the mapper would succeed."""
    if goal.pins:
        return False
    try:
        check_mapping(deployed, chip, slice_layers(deployed, chip, goal.available(chip)), "network", goal.max_cores)
    except NeurosimError:
        return False
    return True


def _has_too_many_rows(demands: NeuronDemands, n_cores: int) -> bool:
    """Annealing counts the rows of a convolution as if none were shared, which only a small one can afford."""
    core = demands.core
    return isinstance(core.memory, RowMemory) and demands.usual_bits.sum() > n_cores * core.limit("synapse_bits")


def _sliced_by_work(demands: NeuronDemands, goal: MapperGoal) -> Iterator[CoreMapping]:
    """Yield the layers sliced to fit. Before that, if time matters, the same with spare cores given to the busiest."""
    available = goal.available(demands.chip)
    tight = slice_layers(demands.deployed, demands.chip, available)
    if goal.objective in ("edp", "latency"):
        loads = np.maximum(demands.synapse_cycles, demands.neuron_cycles)
        cycles = {name: loads[demands.network.span(name)].sum() for name in tight.layers}
        for share in _SPARE_SHARES:
            n_cores = {name: len(np.unique(cores)) for name, cores in tight.layers.items()}
            for _ in range(int(share * (available - tight.n_cores))):
                busiest = max(n_cores, key=lambda name: cycles[name] / n_cores[name])
                n_cores[busiest] += 1
            with suppress(DoesNotFitError):
                yield slice_layers(demands.deployed, demands.chip, available, n_cores)
    yield tight
