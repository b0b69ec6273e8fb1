"""Telling what kind of data lies at a path."""

from functools import partial
from pathlib import Path

from neurosim.data import pictures
from neurosim.data.array_files import array_openers
from neurosim.data.class_folders import open_class_folders
from neurosim.data.dense import UNNAMED, Arrays
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.columns import roles
from neurosim.data.events.formats import BINARY_SUFFIXES, NUMPY_SUFFIXES, TEXT_SUFFIXES, stream_events
from neurosim.data.found import Found
from neurosim.data.image_sets import CIFAR_BATCH, IDX_IMAGES, IDX_LABELS, open_cifar, open_mnist
from neurosim.data.members import Member, is_collection, is_tar, list_members
from neurosim.errors import InputError
from neurosim.files import claim

_CIFAR_ARCHIVE, _CIFAR_FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")


def open_path(path: Path, split: str | None, limit: int | None, time_unit: str | None) -> Found:
    if not path.exists():
        raise InputError("no such file or folder. Check the path.")
    claim(path, "input")
    if (path / _CIFAR_ARCHIVE).is_file() and not (path / _CIFAR_FOLDER).is_dir():
        path = path / _CIFAR_ARCHIVE
    file = Member.on_disk(path)
    members = list_members(path) if is_collection(path) else [file]
    if images := [member for member in members if IDX_IMAGES.fullmatch(member.name)]:
        beside = members if is_collection(path) else list(map(Member.on_disk, sorted(path.parent.iterdir())))
        return open_mnist(images, beside, split)
    if batches := [member for member in members if CIFAR_BATCH.fullmatch(member.name)]:
        return open_cifar(batches, split)
    if is_tar(path):
        raise InputError("only MNIST and CIFAR-10 are read from a tar archive. Unpack it, and give the folder.")
    return open_class_folders(members, split, limit) if is_collection(path) else _open_file(path, file, time_unit)


def _open_file(path: Path, file: Member, time_unit: str | None) -> Found:
    if IDX_LABELS.fullmatch(file.name):
        raise InputError("it holds only labels. Give the file of images, or the folder.")
    if file.suffix in _PICKLES:
        raise InputError("it is a pickle, which could run code when read. Save its arrays with numpy.savez.")
    if file.suffix in pictures.SUFFIXES:
        return Found(Arrays({UNNAMED: pictures.open_pictures([file])}))
    if file.suffix in NUMPY_SUFFIXES and (arrays := _open_arrays(path)):
        return arrays
    if file.suffix not in (*NUMPY_SUFFIXES, *BINARY_SUFFIXES, *TEXT_SUFFIXES):
        raise InputError(
            "by its name it is not an .npy or .npz file, a data set, a picture or an event file "
            f"({', '.join((*BINARY_SUFFIXES, *TEXT_SUFFIXES))}). Check the path."
        )
    # Damage is worth hearing of before any option that events need.
    next(stream_events(file, time_unit))
    return Found(Recordings([Recording("", partial(stream_events, file))]))


def input_names(names: list[str]) -> dict[str, str]:
    """The node that each array of input is for."""
    named = {name: name.removeprefix("input.") for name in names if name.startswith("input.")}
    return {"input": UNNAMED} if "input" in names else named


def _open_arrays(path: Path) -> Found | None:
    """None if the file holds events."""
    openers = array_openers(path)
    parts = {node: openers[name]() for name, node in input_names(list(openers)).items()}
    if any(part.dtype.names for part in parts.values()) or (not parts and roles(openers)):
        return None
    if not parts:
        raise InputError(
            f"it has no array named 'input', only: {', '.join(list(openers)[:10]) or 'nothing'}. "
            "Save it with numpy.savez(file, input=..., labels=...)."
        )
    return Found(Arrays(parts), openers["labels"]().whole() if "labels" in openers else None)
