"""What a loader finds, and the choice of a split."""

from collections.abc import Collection
from typing import NamedTuple

from numpy.typing import ArrayLike

from neurosim.arrays import Ints
from neurosim.data.dense import Arrays
from neurosim.data.events.binning import Recordings
from neurosim.errors import InputError, listed

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The split that a folder or a file stands for, by the word in its name."""


class Found(NamedTuple):
    """The samples of a source, before they are encoded."""

    source: Arrays | Recordings
    labels: ArrayLike | None = None
    notes: tuple[str, ...] = ()
    is_split: bool = False
    """Whether the loader took account of `--split`."""
    lengths: Ints | None = None
    """Each sample's own steps, where an array holds the shorter ones padded with zeros."""
    kept: Ints | None = None
    """Which samples these are, where the loader stopped at `--samples` to save reading the rest."""
    step_time_s: float | None = None
    """The real length of a step, where the source tells it."""
    has_class_folders: bool = False


def choose_splits(present: Collection[str], requested: str | None) -> tuple[list[str], str]:
    """The splits to use, and a note that says so."""
    ordered = [split for split in ("train", "validation", "test") if split in present]
    if requested == "all":
        return ordered, f"All splits were used: {', '.join(ordered)}."
    if requested and requested not in ordered:
        raise InputError(f"it has no {requested} split, only {' and '.join(ordered)}. Check the path and --split.")
    chosen = requested or ordered[-1]
    return [chosen], f"The {chosen} split was used{'; --split chooses another' if len(ordered) > 1 else ''}."


def note_on_unused(names: list[str], inputs: list[str]) -> tuple[str, ...]:
    """`output` and `spikes.<node>` are known: they are there for `--verify`."""
    unused = [name for name in names if name not in (*inputs, "labels", "output") and not name.startswith("spikes.")]
    if not unused:
        return ()
    hint = "" if "labels" in names else " Classes are read from an array named 'labels'."
    return (f"These arrays were not used: {listed(unused)}.{hint}",)
