"""A folder for each class, of pictures or of recordings. N-MNIST and DVS-CIFAR10 are laid out so."""

import re
from collections import Counter
from functools import partial

from neurosim.data import pictures
from neurosim.data.dense import UNNAMED, Arrays
from neurosim.data.events.binning import Recording, Recordings
from neurosim.data.events.formats import BINARY_SUFFIXES, NUMPY_SUFFIXES, TEXT_SUFFIXES, stream_events
from neurosim.data.found import Found, choose_splits
from neurosim.data.members import Member
from neurosim.errors import InputError

_KINDS = (pictures.SUFFIXES, BINARY_SUFFIXES, NUMPY_SUFFIXES, TEXT_SUFFIXES)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()
_DVS_CIFAR = re.compile(r"cifar10_[a-z]+_\d+\.aedat4?")


def open_class_folders(members: list[Member], split: str | None, limit: int | None) -> Found:
    files = _sample_files(members)
    roots, notes, is_split = _roots(files, split)
    classes, used = _classes(files, [root for root, is_used in roots.items() if is_used])
    is_dvs_cifar = all(_DVS_CIFAR.fullmatch(file.name) for file in used) and set(classes) <= set(_CIFAR_CLASSES)
    numbers, numbering = _numbers(list(classes), members, list(roots), is_dvs_cifar)
    inside = (member for member in members if member.file_name and roots.get(_root_of(member, list(roots)), True))
    if others := sorted({member.place for member in inside} - {file.place for file in used}):
        notes.append(f"{len(others):,} file(s) were not taken as samples, such as {others[0]}.")
    if is_dvs_cifar and not is_split:
        classes, is_split = _dvs_cifar_split(classes, split, notes), True
    ordered = _in_order(classes)[:limit]
    files = [file for file, _ in ordered]
    labels = [numbers[name] for _, name in ordered] if numbers else None
    if files[0].suffix in pictures.SUFFIXES:
        return Found(Arrays({UNNAMED: pictures.open_pictures(files)}), labels, (*notes, numbering), is_split)
    recordings = [Recording(file.place, partial(stream_events, file)) for file in files]
    return Found(Recordings(recordings), labels, (*notes, numbering), is_split)


def _sample_files(members: list[Member]) -> list[Member]:
    """Those of the commonest kind, so that a stray note or thumbnail is no sample."""
    candidates = [member for member in members if not member.name.startswith(("readme", "license", "licence"))]
    suffixes = Counter(member.suffix for member in candidates)
    kind = max(_KINDS, key=lambda kind: sum(suffixes[suffix] for suffix in kind))
    if files := [member for member in candidates if member.suffix in kind]:
        return files
    if archive := next((member for member in members if member.suffix in (".zip", ".tar", ".tgz")), None):
        raise InputError(f"it holds a further archive, {archive.place}. Give the path of that, unpacking as needed.")
    raise InputError("it holds no pictures, event recordings, MNIST files or CIFAR-10 batches. Check the path.")


def _shared_folders(files: list[Member]) -> tuple[str, ...]:
    """Down through any folders that only wrap the rest, whatever stray files lie beside them."""
    shared = files[0].folders[:1]
    while True:
        deeper = [file.folders[len(shared)] for file in files if len(file.folders) > len(shared)]
        if len(set(deeper)) != 1 or len(deeper) <= len(files) / 2:
            return shared
        shared = (*shared, deeper[0])


def _roots(files: list[Member], split: str | None) -> tuple[dict[tuple[str, ...], bool], list[str], bool]:
    """The folders that hold the classes, and whether each is used; notes; and whether they are splits."""
    shared = _shared_folders(files)
    children = {file.folders[len(shared)] for file in files if len(file.folders) > len(shared)}
    splits = {(*shared, name): _SPLITS[name.lower()] for name in sorted(children) if name.lower() in _SPLITS}
    # Alone among other folders, 'train' is a class.
    if len(splits) < 2:
        named = [_SPLITS[name.lower()] for name in shared if name.lower() in _SPLITS]
        splits = {shared: named[-1]} if named else {}
    if not splits:
        return {shared: True}, [], False
    chosen, note = choose_splits(set(splits.values()), split)
    return {root: name in chosen for root, name in splits.items()}, [note], True


def _root_of(member: Member, roots: list[tuple[str, ...]]) -> tuple[str, ...]:
    return next((root for root in roots if member.folders[: len(root)] == root), ())


def _class_of(member: Member, root: tuple[str, ...]) -> str:
    return member.folders[len(root)] if len(member.folders) > len(root) else ""


def _classes(files: list[Member], roots: list[tuple[str, ...]]) -> tuple[dict[str, list[Member]], list[Member]]:
    """The files of each class in natural order, and all of them. Without class folders, the one class is ''."""
    classes: dict[str, list[Member]] = {}
    for file in sorted(files, key=lambda file: _natural(file.place)):
        if root := _root_of(file, roots):
            named = file.name.split("_")[1] if _DVS_CIFAR.fullmatch(file.name) else ""
            classes.setdefault(_class_of(file, root) or named, []).append(file)
    loose = classes.pop("", [])
    if len(loose) > sum(map(len, classes.values())):
        classes = {"": loose}
    return classes, [file for own in classes.values() for file in own]


def _natural(text: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _numbers(
    used: list[str], members: list[Member], roots: list[tuple[str, ...]], is_dvs_cifar: bool
) -> tuple[dict[str, int], str]:
    """Each class's label, and a note that tells them."""
    if used == [""]:
        return {}, "There is no folder for each class, so there are no labels."
    if all(name.isdecimal() for name in used):
        return {name: int(name) for name in used}, "Each folder's name is its label."
    # A class that is empty, or only in another split, still takes its number.
    present = {_class_of(member, root) for member in members if (root := _root_of(member, roots))}
    names = _CIFAR_CLASSES if is_dvs_cifar else sorted(present - {""})
    listed = ", ".join(f"{i} {name}" for i, name in enumerate(names[:12])) + (", ..." if len(names) > 12 else "")
    return {name: i for i, name in enumerate(names)}, f"Labels follow the folders' names: {listed}."


def _dvs_cifar_split(classes: dict[str, list[Member]], split: str | None, notes: list[str]) -> dict[str, list[Member]]:
    chosen, note = choose_splits(("train", "test"), split)
    notes.append(f"{note} DVS-CIFAR10 has no official one: the last tenth of each class is the test split.")
    cuts = {name: len(files) * 9 // 10 for name, files in classes.items()}
    kept = {
        name: files[0 if "train" in chosen else cuts[name] : None if "test" in chosen else cuts[name]]
        for name, files in classes.items()
    }
    if not any(kept.values()):
        raise InputError("it has too few recordings for a train split. Add --split all.")
    return kept


def _in_order(classes: dict[str, list[Member]]) -> list[tuple[Member, str]]:
    """By file number if every file has its own, and else a file of each class in turn, so that any head is mixed."""
    ranked = [(rank, name, file) for name, files in classes.items() for rank, file in enumerate(files)]
    stems = [file.name.partition(".")[0] for _, _, file in ranked]
    if all(map(str.isdecimal, stems)) and len(set(map(int, stems))) == len(stems):
        ranked = [(int(stem), name, file) for stem, (_, name, file) in zip(stems, ranked, strict=True)]
    return [(file, name) for _, name, file in sorted(ranked, key=lambda entry: entry[:2])]
