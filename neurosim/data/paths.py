"""Telling what kind of data lies at a path."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from neurosim.data import gesture, pictures, spike_lists
from neurosim.data.array_files import Samples, array_openers
from neurosim.data.class_folders import FRAMES, open_class_folders, open_sample_files
from neurosim.data.dense import UNNAMED, Arrays
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.columns import holds_events
from neurosim.data.events.formats import BINARY_SUFFIXES, NUMPY_SUFFIXES, TEXT_SUFFIXES, stream_events
from neurosim.data.found import Found, note_on_unused
from neurosim.data.hdf5_files import HDF5_MAGIC, Hdf5File
from neurosim.data.image_sets import CIFAR_BATCH, IDX_IMAGES, IDX_LABELS, open_cifar, open_mnist
from neurosim.data.members import Member, is_collection, list_members, start_of
from neurosim.data.options import ReadOptions
from neurosim.errors import InputError, listed, suggest
from neurosim.files import claim

_CIFAR_ARCHIVE, _CIFAR_FOLDER = "cifar-10-binary.tar.gz", "cifar-10-batches-bin"
_PICKLES = (".pkl", ".pickle", ".pt", ".pth")
_Openers = Mapping[str, Callable[[], Samples]]


def open_path(path: Path, options: ReadOptions) -> Found:
    if not path.exists():
        raise InputError("no such file or folder. Check the path.")
    claim(path, "input")
    if (path / _CIFAR_ARCHIVE).is_file() and not (path / _CIFAR_FOLDER).is_dir():
        path = path / _CIFAR_ARCHIVE
    members = list_members(path) if is_collection(path) else [Member.on_disk(path)]
    if images := [member for member in members if IDX_IMAGES.fullmatch(member.name)]:
        beside = members if is_collection(path) else list(map(Member.on_disk, sorted(path.parent.iterdir())))
        return open_mnist(images, beside, options.split)
    if batches := [member for member in members if CIFAR_BATCH.fullmatch(member.name)]:
        return open_cifar(batches, options.split)
    if not is_collection(path):
        return _open_file(members[0], options)
    if found := gesture.open_gestures(members, options.split) or spike_lists.open_heidelberg(members, options.split):
        return found
    for member in members:
        if member.file_name.lower() == gesture.ARCHIVE and member.file_name == member.container.name:
            return open_path(member.container, options)
    return open_class_folders(members, options)


def _open_file(file: Member, options: ReadOptions) -> Found:
    with file.open() as content:
        is_hdf5 = start_of(content).startswith(HDF5_MAGIC)
    if IDX_LABELS.fullmatch(file.name):
        raise InputError("it holds only labels. Give the file of images, or the folder.")
    if file.name.endswith(gesture.LABELS_ENDING):
        raise InputError("it holds only labels. Give the folder that has the recordings too.")
    if file.suffix in _PICKLES:
        raise InputError("it is a pickle, which could run code when read. Save its arrays with numpy.savez.")
    if file.suffix in pictures.SUFFIXES:
        return open_sample_files([file], options)
    if file.suffix in NUMPY_SUFFIXES:
        return _open_numpy(file, options)
    if is_hdf5:
        return _open_hdf5(Hdf5File(file), options)
    if file.suffix not in (*BINARY_SUFFIXES, *TEXT_SUFFIXES):
        raise InputError(
            "by its name it is not an .npy or .npz file, a data set, a picture or an event file "
            f"({', '.join((*BINARY_SUFFIXES, *TEXT_SUFFIXES))}). Check the path."
        )
    return _open_recording(file, options)


def _open_recording(file: Member, options: ReadOptions) -> Found:
    read = partial(stream_events, file, options.key)
    # Damage is worth hearing of before any option that events need.
    next(read(options.events))
    return Found(Recordings([Recording("", read)]))


def _open_numpy(file: Member, options: ReadOptions) -> Found:
    openers = array_openers(file)
    if holds_events(openers, options):
        return _open_recording(file, options)
    if FRAMES in openers and not input_names(list(openers)) and not options.key:
        return open_sample_files([file], options)
    return _open_arrays(openers, options.key)


def _open_hdf5(file: Hdf5File, options: ReadOptions) -> Found:
    if "node/nodes" in file.items:
        raise InputError("it is a NIR network, not data. Give it as the network, and the data with --input.")
    if spike_lists.is_nir_data_file(file):
        return spike_lists.open_nir_file(file, options.key)
    if spike_lists.is_heidelberg(file) and (found := spike_lists.open_heidelberg([file.member], options.split)):
        return found
    openers = {name: partial(file.samples, name) for name in file.arrays}
    names_an_array = options.key in openers if options.key else input_names(list(openers))
    if names_an_array and not holds_events(openers, options):
        return _open_arrays(openers, options.key)
    return _open_recording(file.member, options)


def input_names(names: list[str]) -> dict[str, str]:
    """The node that each array of input is for."""
    named = {name: name.removeprefix("input.") for name in names if name.startswith("input.")}
    return {"input": UNNAMED} if "input" in names else named


def _open_arrays(openers: _Openers, key: str | None) -> Found:
    if key and key not in openers:
        raise InputError(f"it has no array '{key}'. {suggest(key, openers)}")
    nodes = {key: UNNAMED} if key else input_names(list(openers))
    if not nodes:
        raise InputError(
            f"it has no array named 'input', only: {listed(list(openers)) or 'nothing'}. Name one with --key, or "
            "save it with numpy.savez(file, input=..., labels=...)."
        )
    arrays = Arrays({node: openers[name]() for name, node in nodes.items()})
    labels = openers["labels"]().whole() if "labels" in openers else None
    return Found(arrays, labels, note_on_unused(list(openers), list(nodes)))
