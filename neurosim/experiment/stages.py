"""The one pipeline from a network and a chip to a result.

    network + chip ─► deployment ─► fitted ─► activity, timing ─► counts ─► costs ─► result
                                                 └─► answers ─────────────────────────┘

Each stage is a plain function of the values before it, and lives in `deploy`, `mapping`, `engine` or `cost`. Only the
`Experiment` knows their order, and only it goes back, to try a smaller deployment where one does not fit. The public
functions, the sweep and the advice all ask an experiment for the stage that they need. The stages up to `fitted` are in
`fitting.py`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from neurosim.common.arrays import Ints
from neurosim.common.digests import digest
from neurosim.common.messages import respelt
from neurosim.cost.ann import describe_ann_basis
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.breakdown import OtherWork, ann_workload, price_run
from neurosim.cost.counts import EventCounts, EventsPerSpike, count_events, events_per_spike
from neurosim.cost.details import DetailRecorder
from neurosim.cost.energy import PriceValues
from neurosim.cost.streaming import without_filling
from neurosim.cost.turns import TurnRun
from neurosim.data.dataset import Inputs
from neurosim.deploy.learning import notes_on_traces
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity, DynamicsOutcome, run_dynamics
from neurosim.engine.dynamics.windows import Dynamics
from neurosim.engine.learning.dynamics import dynamics_for
from neurosim.engine.noc.history import TimingHistory
from neurosim.engine.noc.packets import build_core_tables
from neurosim.engine.noc.simulator import NocModel
from neurosim.engine.noc.timing import Timing
from neurosim.engine.observers import Observer
from neurosim.errors import InputError
from neurosim.experiment.accuracy import compare_stages
from neurosim.experiment.execution import PhaseTimer
from neurosim.experiment.fitting import Fitting, stage
from neurosim.experiment.notes import describe_setup, folded_and_ranked, notes_on_chip, notes_on_costs, notes_on_reading
from neurosim.experiment.targets import OutputScores, score_outputs
from neurosim.network.importers.nir_exchange import with_learnt
from neurosim.network.model import Network
from neurosim.results.answers import Answers
from neurosim.results.schema import Costs, Result

_Observer = TypeVar("_Observer", bound=Observer)

_SECTIONS_WITHOUT_TIMES = "name figures process voltage energy power sram area ann ann_device".split()
"""Of a chip. Any other section, a new one included, is taken to affect the timing."""


class Simulation(NamedTuple):
    """What one pass over the data gives."""

    activity: Activity
    timing: Timing
    effects: Sequence[EventsPerSpike] = ()
    """What each spike sets off, if the pass has needed it. Counting is then quicker."""


class Experiment(Fitting):
    """One network on one chip, with one data set. A stage is computed when it is first asked for, and then kept."""

    # Simulating: the spikes, and the cycles that they take.

    @stage
    def simulation(self) -> Simulation:
        """One pass over the data, which also records what a result's details need. See also `simulate_together`."""
        noc = self._recorder.noc.timing_only(self._timed_samples)
        activity, (timing,) = self.executor.simulate(self.deployed, self.inputs, [noc], self.config.scope)
        return Simulation(activity, timing, self._recorder.effects)

    @property
    def activity(self) -> Activity:
        """The spikes. They are not timed unless the network is mapped."""
        if self.config.chip is None or not self.config.must_fit:
            key = (self.inputs, self.deployed.key)
            return self.cache.activities.get(key, lambda: self.executor.simulate(self.deployed, self.inputs)[0])
        return self.simulation.activity

    @stage
    def timing(self) -> Timing:
        return self._turns.timed(self.simulation.timing) if self._turns else self.simulation.timing

    @stage
    def _turns(self) -> TurnRun | None:
        return TurnRun.of(self.mapped, self.simulation.timing, self.inputs.lengths) if self.mapped.turns else None

    def observe(
        self,
        make_observers: Callable[[Dynamics], Sequence[_Observer]] = lambda dynamics: (),
        *,
        keep_potentials: bool = False,
        first_samples: int | None = None,
    ) -> tuple[DynamicsOutcome, Sequence[_Observer]]:
        """Stream the activity past some observers, which all the executor's threads share, and return them too."""
        inputs = self.inputs
        if first_samples is not None:
            inputs = replace(inputs, data=inputs.data.head(first_samples))
        dynamics = dynamics_for(self.deployed, inputs, keep_potentials=keep_potentials)
        observers = make_observers(dynamics)
        return run_dynamics(dynamics, inputs, [observers] * self.executor.threads), observers

    @stage
    def _timed_samples(self) -> Ints:
        return self.config.scope.samples_to_time(self.inputs.samples)

    @stage
    def _recorder(self) -> DetailRecorder:
        timed_lengths = self.inputs.lengths[self._timed_samples]
        return DetailRecorder(self.mapped, self.config.timing, timed_lengths, self.inputs.steps)

    def learnt_in(self, outcome: DynamicsOutcome) -> Network:
        """Return the network with the weights and thresholds that a pass has left. It keeps its rules."""
        learning = outcome.learning
        if learning is None:
            raise InputError(f"{self.config.network.name} does not learn, as it has no rule and no homeostasis.")
        return with_learnt(self.config.network, learning.learnt)

    # Counting, pricing and reporting.

    @stage
    def counts(self) -> EventCounts:
        """How often each kind of event happens, by layer and by core."""
        if not self._turns:
            return count_events(self.mapped, self.activity, self._effects)
        counts = count_events(self.mapped, without_filling(self.activity), self._effects)
        self._turns.add_transfers(counts)
        return counts

    @stage
    def other_work(self) -> OtherWork | None:
        """The events in a pipeline of samples, and those of the ANN on this chip. Turns allow neither."""
        if self.mapped.turns:
            return None
        return OtherWork.of(self.mapped, self.activity, self.counts, self.ann_input, self._effects)

    @stage
    def _effects(self) -> Sequence[EventsPerSpike]:
        return self.simulation.effects or list(events_per_spike(self.mapped, build_core_tables(self.mapped)))

    @stage
    def ann_input(self) -> AnnInput:
        """The data as the ANN would get it that the network is compared with."""
        return self.config.ann_input or AnnInput.of(self.config.network, self.inputs)

    def costs(self, prices: PriceValues | None = None, with_cores: bool = True) -> Costs:
        """Return energy, time, area and memory. `prices` has arrays in place of some of the chip's, by dotted key."""
        run = (self.fitted, self.activity, self.counts, self.timing, self.ann_input)
        costs = price_run(*run, other_work=self.other_work, values=prices, with_cores=with_cores)
        costs.turns = self._turns.result() if self._turns else None
        return costs

    @stage
    def answers(self) -> Answers:
        """The accuracy on the chip, and what each step of the deployment has cost of it."""
        return compare_stages(self.deployment, self.activity, self.inputs, self._unpriced_activity, self._scores_of)

    def _unpriced_activity(self, deployed: DeployedNetwork, inputs: Inputs) -> Activity:
        """The `inputs` are the experiment's own, or a fair draw from them."""
        # Without the chip's pipeline, the same spikes take fewer frames.
        unscheduled = DeployedNetwork.unscheduled(deployed.network, deployed.real_input)
        key = (self.inputs, inputs.samples, deployed.key)
        return self.cache.activities.get(key, lambda: self.executor.simulate(unscheduled, inputs)[0])

    def _scores_of(self, activity: Activity, inputs: Inputs) -> OutputScores:
        # A user's metric is promised the outputs of all samples.
        metric = self.config.metric if inputs is self.inputs else None
        if metric is None and inputs.data.targets is None:
            return OutputScores()
        score = partial(score_outputs, activity, inputs, metric, self.executor.threads)
        return self.cache.scores.get((self.inputs, inputs.samples, activity.deployed.key, metric), score)

    def notes(self, costs: Costs | None = None) -> list[str]:
        """Return what a user should know of the deployment, any `costs`, the chip and the files, the gravest first."""
        return folded_and_ranked(
            [
                *self.deployment.notes,
                *self.deployed.notes,
                *(notes_on_costs(self.chip, costs, self.answers) if costs else ()),
                *(notes_on_traces(self.deployed.network, self.activity.events, self.activity.frames) if costs else ()),
                *notes_on_chip(self.deployed, self.chip),
                *notes_on_reading(self.config),
            ]
        )

    def result(self, timer: PhaseTimer) -> Result:
        """Go through every stage, and return all that a run reports. The `timer` gives its `wall_s`."""
        with timer.phase("map"):
            mapped = self.mapped
        with timer.phase("load"):
            ann_basis = describe_ann_basis(ann_workload(mapped, self.ann_input))
        with timer.phase("simulate"):
            costs = self.costs()
        with timer.phase("compare"):
            answers = self.answers
        with timer.phase("explain"):
            assert isinstance(self.timing, TimingHistory), "a pass that is shared with others records no details"
            is_priced = costs.energy_j.total is not None
            labels = self.inputs.data.labels if answers.classifies else None
            details = self._recorder.details(self.activity, self.timing, labels, is_priced, self._turns)
            waiting = costs.real_time.ann.open_questions if costs.real_time else []
            for question in (*costs.ann.open_questions, *waiting):
                question.remedy = respelt(question.remedy)
            result = Result.of(
                costs,
                answers,
                predictions=self.activity.classify()[0].tolist() if answers.classifies else [],
                notes=[respelt(note) for note in self.notes(costs)],
                setup=describe_setup(self.config, mapped, self.activity, ann_basis),
                details=details,
                wall_s=timer.wall_s,
            )
        if learning := self.activity.outcome.learning:
            result._learnt = partial(with_learnt, self.config.network, learning.learnt)
        return result


def simulate_together(experiments: Iterable[Experiment]) -> None:
    """Give experiments their `simulation`, in one pass for all that have the same spikes. It records no details."""
    with_same_spikes: dict[Hashable, list[Experiment]] = defaultdict(list)
    for experiment in experiments:
        with_same_spikes[experiment.inputs, experiment.deployed.key, experiment.config.scope].append(experiment)
    for group in with_same_spikes.values():
        _simulate_in_one_pass(group)


def _simulate_in_one_pass(group: list[Experiment]) -> None:
    first = group[0]
    timing_keys = [_timing_key(experiment) for experiment in group]
    to_time = dict(zip(timing_keys, group, strict=True))
    nocs = [NocModel(own.mapped, own.config.timing).timing_only(first._timed_samples) for own in to_time.values()]
    activity, timings = first.executor.simulate(first.deployed, first.inputs, nocs, first.config.scope)
    timing_of = dict(zip(to_time, timings, strict=True))
    for experiment, key in zip(group, timing_keys, strict=True):
        experiment.simulation = Simulation(replace(activity, deployed=experiment.deployed), timing_of[key])


def _timing_key(experiment: Experiment) -> Hashable:
    """Return a key that is equal for experiments in which the same spikes take the same cycles."""
    mapped = experiment.mapped
    timed_sections = tuple(section for name, section in mapped.chip if name not in _SECTIONS_WITHOUT_TIMES)
    return digest(mapped.mapping), timed_sections, experiment.config.timing, mapped.turns is None
