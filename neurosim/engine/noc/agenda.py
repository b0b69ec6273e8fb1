"""The next event of each of some entries, in the order of their cycles. It is a calendar with a line for each cycle.

Only one *page* of cycles has lines, and the events past it are put off until the page is turned. A line is a linked
list of entries, and a bitmap finds the next line that has any. So adding or taking an event costs the same on any mesh.
"""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.engine.jit import i64, inlined, trailing_zeros, u32, u64
from neurosim.engine.jit.arrays import Record, UInt32

NEVER = 2**52
"""A cycle after all others, which leaves room to add up many steps."""
END_OF_LINE = 2**32 - 1
_WORD_BITS = 64
_LINES = _WORD_BITS**2

# After the bitmap's words, `Agenda.marks` has a bit for each of them that is not 0, and two counters.
_USED_WORDS, _PAGE_START, _N_PUT_OFF = range(_WORD_BITS, _WORD_BITS + 3)


class Entry(Record):
    """Something that has events. A subclass adds what they work on, which then shares its cache line."""

    due: int  # The cycle of its event, or `NEVER`.
    next: UInt32  # On its line.
    is_put_off: bool  # Whether it is listed so. Its event may since have been brought forward.


class Agenda(NamedTuple):
    entries: Records
    lines: Indices  # The first entry of each.
    put_off: Indices
    marks: Ints  # A bit for each line that may have an event.


def empty_agenda(entries: Records) -> Agenda:
    entries["due"] = NEVER
    return Agenda(
        entries=entries,
        lines=np.full(_LINES, END_OF_LINE, np.uint32),
        put_off=np.zeros(len(entries), np.uint32),
        marks=np.zeros(_N_PUT_OFF + 1, np.int64),
    )


@inlined
def bring_forward(agenda: Agenda, index: int, cycle: int) -> None:
    """Move an entry's event to the `cycle`, unless it is earlier already."""
    due = agenda.entries[u32(index)].due
    if cycle < due:
        old_line = due - agenda.marks[_PAGE_START]
        if old_line < _LINES:
            _strike_out(agenda, u32(index), u64(old_line))
        _write_in(agenda, u32(index), cycle)


@inlined
def take_line(agenda: Agenda) -> tuple[int, int]:
    """Return the next cycle that may have events, and its first entry. Once all is done, it starts over at `NEVER`."""
    marks = agenda.marks
    if not marks[_USED_WORDS]:
        _turn_page(agenda)
        if not marks[_USED_WORDS]:
            marks[_PAGE_START] = 0
            return NEVER, u32(END_OF_LINE)
    word = trailing_zeros(marks[_USED_WORDS])
    bits = marks[u64(word)]
    line = word * _WORD_BITS + trailing_zeros(bits)
    bits &= bits - 1
    marks[u64(word)] = bits
    marks[_USED_WORDS] ^= i64(u64(bits == 0) << u64(word))
    first = agenda.lines[u64(line)]
    agenda.lines[u64(line)] = END_OF_LINE
    return marks[_PAGE_START] + line, u32(first)


@inlined
def tick_off(agenda: Agenda, index: int) -> int:
    """Remove the event of an entry on the line that was taken, and return the entry after it."""
    entry: Entry = agenda.entries[index]
    entry.due = NEVER
    return u32(entry.next)


@inlined
def _write_in(agenda: Agenda, index: int, cycle: int) -> None:
    entry: Entry = agenda.entries[index]
    entry.due = cycle
    line = u64(cycle - agenda.marks[_PAGE_START])
    if line < u64(_LINES):
        entry.next = agenda.lines[line]
        agenda.lines[line] = index
        word = line // u64(_WORD_BITS)
        agenda.marks[word] |= i64(u64(1) << line % u64(_WORD_BITS))
        agenda.marks[_USED_WORDS] |= i64(u64(1) << word)
    elif not entry.is_put_off:
        entry.is_put_off = True
        agenda.put_off[u64(agenda.marks[_N_PUT_OFF])] = index
        agenda.marks[_N_PUT_OFF] += 1


@inlined
def _strike_out(agenda: Agenda, index: int, line: int) -> None:
    """Take an entry off its line. That needs a search, but happens to few events."""
    following = agenda.entries[index].next
    before = agenda.lines[line]
    if before == index:
        agenda.lines[line] = following
        return
    while agenda.entries[before].next != index:
        before = agenda.entries[before].next
    agenda.entries[before].next = following


@inlined
def _turn_page(agenda: Agenda) -> None:
    """Start a page at the earliest of the events that were put off."""
    n_put_off = u64(agenda.marks[_N_PUT_OFF])
    earliest = NEVER - _LINES  # `NEVER` must not get a line.
    for place in range(n_put_off):
        earliest = min(earliest, agenda.entries[agenda.put_off[place]].due)
    agenda.marks[_PAGE_START] = earliest
    agenda.marks[_N_PUT_OFF] = 0
    for place in range(n_put_off):
        index = agenda.put_off[place]
        entry: Entry = agenda.entries[index]
        entry.is_put_off = False
        if entry.due < NEVER:
            _write_in(agenda, index, entry.due)
