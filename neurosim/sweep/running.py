"""A whole sweep."""

import tempfile
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack, get_args

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.deployment import Numerics
from neurosim.deploy.host import HostLayers
from neurosim.deploy.mapping import Mapping as CoreMapping
from neurosim.engine.fabric import TimingModel
from neurosim.engine.runner import Progress, thread_count
from neurosim.errors import InputError, choice, suggest
from neurosim.files import PathLike, protecting_inputs
from neurosim.hardware.loading import DEFAULT_PRESET
from neurosim.simulation.arguments import DataLike, HardwareLike, MapperOptions, NetworkLike, as_goal
from neurosim.simulation.budget import Budget
from neurosim.simulation.cluster import connect
from neurosim.sweep.analysis import Scores, Verdict
from neurosim.sweep.axes import Axis
from neurosim.sweep.criteria import Criteria, names
from neurosim.sweep.outcome import Sweep, write_outputs
from neurosim.sweep.plan import Plan, load_chips, load_workloads
from neurosim.sweep.space import Space
from neurosim.sweep.store import PARTIAL_TABLE, Store, check_folder, resumed
from neurosim.sweep.table import Table
from neurosim.sweep.workers import Workers


@protecting_inputs()
def run_sweep(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    vary: Mapping[str, object],
    settings: Mapping[str, object] | None = None,
    points: int | None = None,
    require: str | Iterable[str] = (),
    front: str | Iterable[str] | None = None,
    best: str | None = None,
    screen: bool = False,
    plot: str | Iterable[str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    mapping: CoreMapping | PathLike | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    timing: TimingModel = "cycle",
    timed_samples: int | str | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **mapper: Unpack[MapperOptions],
) -> Sweep:
    """Run every combination of the values in `vary`, or a sample of so many `points`.

    Rows that the folder `out` already holds are not run again. The options from `mapping` on are those of `run`.
    """
    timing = choice("--timing", timing, get_args(TimingModel))
    timing, n_threads = "analytic" if screen else timing, thread_count(threads)
    criteria, axes = Criteria.of(require, front, best), tuple(Axis.of(key, values) for key, values in vary.items())
    plotted = _plotted(plot, axes)
    if out is not None:
        check_folder(Path(out), overwrite)
    workloads = load_workloads(axes, network, data, host)
    goal = as_goal(mapper, workloads[0, 0].inputs)
    space = Space.of(axes, points, goal.seed)
    chips = load_chips(axes, hardware, settings)
    numerics = choice("--numerics", numerics, get_args(Numerics))
    plan = Plan(axes, workloads, chips, goal, numerics, Budget.of(timed_samples, goal.seed))
    plan.check_knows(criteria.asked_keys)
    chip = plan.some_chip(space)
    plan = plan if mapping is None else plan.with_mapping(mapping, chip)
    fingerprint = plan.fingerprint(space, timing)
    plan = plan.with_notes()

    with ExitStack() as scratch, ExitStack() as stack:
        cluster = None if scheduler is None else stack.enter_context(connect(scheduler))
        folder = Path(scratch.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        store = stack.enter_context(resumed(folder, fingerprint, overwrite))
        workers = Workers(plan, space, n_threads, cluster, progress)
        _fill(workers, store, timing)
        table, scores, verdict = _judge(workers, store, criteria, timing, screen)
        sweep = Sweep.of(plan, table, scores, verdict)
        if out is None:
            weakref.finalize(sweep, scratch.pop_all().close)
        else:
            write_outputs(sweep, table, scores, verdict, plotted)
    return sweep


def _plotted(plot: str | Iterable[str] | None, axes: tuple[Axis, ...]) -> list[str]:
    keys, varied = names(plot or ()), [axis.key for axis in axes]
    for key in keys:
        if key not in varied:
            raise InputError(f"--plot {key}: that key is not varied. {suggest(key, varied)}")
    if len(keys) > 2:
        raise InputError(f"--plot names {len(keys)} keys. Give one for lines, or two for a heat map as well.")
    return keys


def _fill(workers: Workers, store: Store, timing: TimingModel) -> None:
    firsts = workers.space.starts[:-1]
    try:
        workers.fill(store, firsts, timing)
    except KeyboardInterrupt:
        if len(finished := np.intersect1d(firsts, store.finished(timing))):
            so_far = Table(store, workers.space, {timing: finished}, {})
            store.write_output(PARTIAL_TABLE, so_far.csv())
        raise
    everything = Table(store, workers.space, {timing: firsts}, {})
    if all(rows.cells["status"] == "invalid" for rows in everything.blocks()):
        reason = next(everything.blocks()).cells["reason"]
        store.start_over("")
        raise InputError(reason)


def _judge(
    workers: Workers, store: Store, criteria: Criteria, timing: TimingModel, screen: bool
) -> tuple[Table, Scores, Verdict]:
    """Analytic timing flatters a design, so a screened front is the true one once all its points are confirmed."""
    space = workers.space
    firsts, scores = space.starts[:-1], Scores(len(space.points), criteria.keys)
    for axis, numbers in zip(space.axes, space.points.T, strict=True):
        if axis.key == "network":
            scores.network[:] = numbers
    scores.update(Table(store, space, {timing: firsts}, {}).blocks())
    verdict = Verdict.of(scores, criteria, screen)
    while screen and len(doubtful := space.blocks_of(_unconfirmed(scores, verdict))):
        workers.fill(store, doubtful, "cycle")
        scores.update(Table(store, space, {"cycle": doubtful}, {}).blocks())
        verdict = Verdict.of(scores, criteria, screen)
    timings = {"analytic": firsts[scores.is_analytic[firsts]], "cycle": firsts[~scores.is_analytic[firsts]]}
    flags = {"meets_constraints": verdict.feasible, "on_front": verdict.front}
    return Table(store, space, timings, flags), scores, verdict


def _unconfirmed(scores: Scores, verdict: Verdict) -> Ints:
    return np.flatnonzero((verdict.front | (np.arange(len(verdict.front)) == verdict.best)) & scores.is_analytic)
