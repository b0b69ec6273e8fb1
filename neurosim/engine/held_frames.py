"""The activity of a whole pass, held in few bits, so that some of its frames can be timed without running it again."""

import threading
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Ints, ceil_div
from neurosim.engine.dynamics.neurons import ACTIVE, ActivityWords
from neurosim.engine.dynamics.windows import Window
from neurosim.engine.jit import i64, kernel, u64
from neurosim.engine.jit.vectors import MASK_BITS, mask_above


class _PackedWindow(NamedTuple):
    """A window's words, bit by bit. The layers that have yet to start or have ended are left out."""

    planes: Ints  # [bit of a word, frame, block of slots]
    first_slot: int
    n_slots: int

    @classmethod
    def of(cls, words: ActivityWords) -> "_PackedWindow":
        n_frames, n_slots = words.shape
        n_blocks = ceil_div(n_slots, MASK_BITS)
        planes = np.zeros((int(words.max(initial=ACTIVE)).bit_length(), n_frames, n_blocks), np.int64)
        _pack(words, np.zeros(n_blocks * MASK_BITS, np.uint16), planes)
        is_used = np.count_nonzero(planes, axis=(0, 1)) > 0
        first, end = int(is_used.argmax()), n_blocks - int(is_used[::-1].argmax())
        return cls(planes[..., first:end].copy(), first * MASK_BITS, n_slots)

    def words(self, row: int) -> ActivityWords:
        words = np.zeros(self.n_slots, np.uint16)
        kept = words[self.first_slot : self.first_slot + self.planes.shape[-1] * MASK_BITS]
        for bit, plane in enumerate(self.planes):
            kept |= np.unpackbits(plane[row].view(np.uint8), count=len(kept), bitorder="little") * np.uint16(1 << bit)
        return words


@kernel
def _pack(activity: ActivityWords, one_bit: ActivityWords, planes: Ints) -> None:
    """Fill the `planes`. `one_bit` is room for a frame, in whole blocks."""
    for frame in range(len(activity)):
        words = activity[frame]
        for bit in range(len(planes)):
            mask = np.uint16(1 << bit)
            for slot in range(u64(len(words))):
                one_bit[slot] = words[slot] & mask
            for block in range(planes.shape[2]):
                planes[bit, frame, block] = i64(mask_above(one_bit, block * MASK_BITS, np.uint16(0)))


class HeldFrames:
    """An observer that threads may share. It gives up all its frames if they outgrow its room."""

    USUAL_BITS = 2  # Of a word: its flag, and one event.

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._lock = threading.Lock()
        self._windows: dict[int, _PackedWindow] = {}  # By first frame.

    @property
    def is_whole(self) -> bool:
        return self._room >= 0

    def add(self, window: Window) -> None:
        if not self.is_whole:
            return
        packed = _PackedWindow.of(window.activity)
        with self._lock:
            self._room -= packed.planes.nbytes
            if len(window.activity):
                self._windows[window.first_frame] = packed
            if not self.is_whole:
                self._windows.clear()

    def words(self, frame: int) -> ActivityWords:
        first = max(first for first in self._windows if first <= frame)
        return self._windows[first].words(frame - first)
