"""The reads of analog crossbars that a step's spikes cause.

A *site* is one pixel of an analog projection's target, with all its channels. It is read once for each group of rows
that a spike drives for it. Sites are numbered in a row over the projections. The arrays of a site work at once, so its
reads take only as many *turns* as one array has groups. A row of *tallies* has each site's reads, and then its turns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.dynamics.neurons import ACTIVE, ActivityWords
from neurosim.engine.dynamics.slots import by_slot
from neurosim.engine.dynamics.windows import Window
from neurosim.engine.jit import i64, inlined, kernel
from neurosim.engine.jit.arrays import ArrayBuilder, Record
from neurosim.engine.jit.vectors import list_above
from neurosim.network.analog import row_groups

SiteReads = NDArray[np.int32]


class ReadRecord(Record):
    """One analog projection. A *drive* is one group of its rows as one source pixel drives it."""

    first_slot: int  # With the next, its source.
    n_sources: int
    first_source: int  # In `drive_of_slot`.
    n_groups: int
    first_class: int  # In `class_starts`.
    first_site: int
    first_drive: int
    first_read: int  # Each of its sites has one for each group.


class ReadTables(NamedTuple):
    projections: Records
    drive_of_slot: Indices  # Counted within the projection, by class and then by group.
    class_starts: Ints  # Where the sites that a class of sources reaches begin in `sites`.
    sites: Indices  # Counted within the projection.
    most_turns: Ints  # Of each site.
    n_drives: int
    n_reads: int

    @classmethod
    def of(cls, deployed: DeployedNetwork) -> "ReadTables | None":
        """Return None if the network has no analog projection."""
        if not deployed.analog:
            return None
        network = deployed.network
        records = ReadRecord.zeros(len(deployed.analog))
        drives, sites = ArrayBuilder(np.uint32), ArrayBuilder(np.uint32)
        class_starts, most_turns = ArrayBuilder(np.int64), ArrayBuilder(np.int64)
        n_drives = n_reads = 0
        for record, (projection, weights, analog) in zip(records, deployed.analog, strict=True):
            groups = row_groups(weights, analog.active_rows)
            source_class, _, class_to_site = weights.reach
            n_classes, n_sites = class_to_site.shape
            record.first_slot = network.span(projection.source).start
            record.n_sources = len(groups)
            record.n_groups = n_groups = int(groups.max()) + 1
            record.first_source = drives.append(by_slot(network, projection.source, source_class * n_groups + groups))
            record.first_class = class_starts.append(sites.append(class_to_site.indices) + class_to_site.indptr)
            record.first_site = most_turns.append(np.full(n_sites, analog.groups_per_array))
            record.first_drive = n_drives
            record.first_read = n_reads
            n_drives += n_classes * n_groups
            n_reads += n_sites * n_groups
        return cls(records, drives.array(), class_starts.array(), sites.array(), most_turns.array(), n_drives, n_reads)

    def tallies(self, activity: ActivityWords) -> Ints:
        """Return a row for each frame."""
        reads = np.zeros((len(activity), len(self.most_turns)), np.int32)
        last_drive = np.full(self.n_drives, -1, np.int32)
        last_read = np.full(self.n_reads, -1, np.int32)
        _count_reads(self, activity, np.empty(activity.shape[1], np.uint32), last_drive, last_read, reads)
        return np.hstack([reads, np.minimum(reads, self.most_turns)])


class ReadCounter:
    """An observer that adds up the tallies."""

    def __init__(self, tables: ReadTables | None) -> None:
        self._tables = tables
        self.totals: Ints = np.zeros(2 * len(tables.most_turns) if tables else 0, np.int64)

    def add(self, window: Window) -> None:
        if self._tables:
            self.totals += self._tables.tallies(window.activity).sum(axis=0)


@kernel
def _count_reads(
    tables: ReadTables,
    activity: ActivityWords,
    firing: Indices,
    last_drive: SiteReads,
    last_read: SiteReads,
    reads: SiteReads,
) -> None:
    """`last_drive` and `last_read` have the last frame in which each happened, so that it counts once in a frame."""
    for frame in range(len(activity)):
        for index in range(len(tables.projections)):
            projection: ReadRecord = tables.projections[index]
            words = activity[frame][projection.first_slot :][: projection.n_sources]
            drive_of_slot = tables.drive_of_slot[projection.first_source :]
            last_own_drive = last_drive[projection.first_drive :]
            for event in range(list_above(words, np.uint16(ACTIVE), firing)):
                drive = drive_of_slot[firing[event]]
                if last_own_drive[drive] != frame:
                    last_own_drive[drive] = frame
                    _count_drive(tables, projection, i64(drive), frame, last_read, reads)


@inlined
def _count_drive(
    tables: ReadTables, projection: ReadRecord, drive: int, frame: int, last_read: SiteReads, reads: SiteReads
) -> None:
    source_class, group = divmod(drive, projection.n_groups)
    starts = tables.class_starts[projection.first_class :]
    for entry in range(starts[source_class], starts[source_class + 1]):
        site = i64(tables.sites[entry])
        read = projection.first_read + site * projection.n_groups + group
        reads[frame, projection.first_site + site] += last_read[read] != frame
        last_read[read] = frame
