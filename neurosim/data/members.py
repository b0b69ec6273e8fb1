"""The files of a data set, wherever they lie: on disk, gzipped, or in a zip or tar archive."""

import gzip
import lzma
import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import IO, Any, cast

from neurosim.errors import InputError, at

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (
    *(OSError, ValueError, EOFError, RuntimeError, SyntaxError, TokenError, struct.error),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


@contextmanager
def explaining_damage() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"cannot read it ({error.strerror}).") from None
    except _DAMAGE as error:
        raise InputError(
            f"it is damaged, cut short, or not what its name says ({error}). Fetch or save it again."
        ) from None


def within(place: str) -> AbstractContextManager[None]:
    """`at`, for a part of a data set that has no name if it is the whole."""
    return at(place) if place else nullcontext()


def open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


@dataclass(frozen=True)
class Member:
    folders: tuple[str, ...]
    """From the path that the user gave, inclusive. A zip file counts as a folder."""
    file_name: str
    """Empty for the entry of a folder itself."""
    raw: Opener

    @classmethod
    def on_disk(cls, path: Path, folders: tuple[str, ...] = ()) -> "Member":
        return cls(folders, path.name, partial(open_file, path))

    @property
    def name(self) -> str:
        """In lower case and without `.gz`, for telling its kind."""
        return self.file_name.lower().removesuffix(".gz")

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def place(self) -> str:
        return "/".join((*self.folders[1:], self.file_name))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explaining_damage(), self.raw() as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self.file_name.lower().endswith(".gz") else file


def is_tar(path: Path) -> bool:
    return path.name.lower().endswith(_TAR_ENDINGS) and not path.is_dir()


def is_collection(path: Path) -> bool:
    return path.is_dir() or is_tar(path) or path.suffix.lower() == ".zip"


def list_members(path: Path) -> list[Member]:
    """Everything in a folder or an archive but hidden files."""
    with explaining_damage():
        lister = _in_folder if path.is_dir() else _in_tar if is_tar(path) else _in_zip
        found = list(lister(path, (path.resolve().name.removesuffix(".zip"),)))
    return [member for member in found if not any(map(_is_hidden, (*member.folders[1:], member.file_name)))]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _in_folder(folder: Path, folders: tuple[str, ...]) -> Iterator[Member]:
    yield Member(folders, "", partial(open_file, folder))
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):
                yield from _in_folder(path, (*folders, path.name))
        elif path.suffix.lower() != ".zip":
            yield Member.on_disk(path, folders)
        elif not path.with_suffix("").is_dir():
            with at(path.name), explaining_damage():
                yield from _in_zip(path, (*folders, path.stem))


def _archived(folders: tuple[str, ...], name: str, is_folder: bool, raw: Opener) -> Member:
    parts = (*PurePosixPath(name).parts, *[""] * is_folder) or ("",)
    # Test.zip holds Test/, which is one level and not two.
    inner = parts[1:] if len(parts) > 1 and parts[0] == folders[-1] and len(folders) > 1 else parts
    return Member((*folders, *inner[:-1]), inner[-1], raw)


class _Zip:
    """Opened once, since reading the directory again for each member would take quadratic time."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return _Zip, (self.path,)

    @cached_property
    def archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)

    def open(self, name: str) -> IO[bytes]:
        return self.archive.open(name)


def _in_zip(path: Path, folders: tuple[str, ...]) -> Iterator[Member]:
    shared = _Zip(path)
    for name in shared.archive.namelist():
        yield _archived(folders, name, name.endswith("/"), partial(shared.open, name))


def _in_tar(path: Path, folders: tuple[str, ...]) -> Iterator[Member]:
    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.isfile() or entry.isdir():
                yield _archived(folders, entry.name, entry.isdir(), partial(_open_in_tar, path, entry))


@contextmanager
def _open_in_tar(path: Path, entry: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with tarfile.open(path) as archive:
        yield cast(IO[bytes], archive.extractfile(entry))


def length(member: Member) -> int:
    """In bytes, once unpacked."""
    with member.open() as file:
        return file.seek(0, os.SEEK_END)
