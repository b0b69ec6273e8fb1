"""The files of a data set, wherever they lie: on disk, gzipped, in a zip or tar archive, or in a temporary copy."""

import bz2
import gzip
import io
import lzma
import os
import struct
import tarfile
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from neurosim.common.files import START_BYTES, check_fetched, most_unpacked
from neurosim.errors import InputError, errors_at

_BUFFER_BYTES = 2**16


def temporary_file(parts: Iterable[bytes | memoryview]) -> IO[bytes]:
    """A file with this content. It has no name, so it goes with the process, however that ends."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    try:
        for part in parts:
            _write(file, memoryview(part).cast("B"))
    except BaseException:
        file.close()
        raise
    return file


def _write(file: IO[bytes], data: memoryview) -> None:
    try:
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        raise InputError(
            f"cannot make a temporary copy of it in {tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a "
            "folder with more room."
        ) from None


class Unpacked:
    """Content that any number of threads can open at once."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = temporary_file(parts)
        self._lock = threading.Lock()
        self.size = self._file.tell()
        weakref.finalize(self, self._file.close)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self), _BUFFER_BYTES)

    def read_at(self, position: int, n_bytes: int) -> bytes:
        with self._lock:
            self._file.seek(position)
            return self._file.read(n_bytes)


class _Cursor(io.RawIOBase):
    """One reader's own position in the shared file."""

    def __init__(self, content: Unpacked) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._content.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._content.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


_IN_MEMORY_BYTES = 2**24


class Spool:
    """Compressed, since spikes are mostly zeros. Any thread may read, and a pickle carries the contents."""

    def __init__(self, packed: Iterable[bytes] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = [0]
        for data in packed:
            self._write(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([self._read(i) for i in range(len(self))],)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> NDArray[Any]:
        array: NDArray[Any] = np.load(io.BytesIO(zlib.decompress(self._read(index))))
        return array

    def append(self, array: NDArray[Any]) -> None:
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        self._write(zlib.compress(buffer.getbuffer(), 1))

    def _write(self, data: bytes) -> None:
        self._file.seek(self._starts[-1])
        self._starts.append(self._starts[-1] + self._file.write(data))

    def _read(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._starts[index])
            return self._file.read(self._starts[index + 1] - self._starts[index])


Opener = Callable[[], AbstractContextManager[IO[bytes]]]
_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_COMPRESSED_ENDINGS = (".gz", ".tgz", ".bz2", ".xz")
_CODECS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
"""By the bytes that a file starts with."""
_COPY_BYTES = 2**20
_DAMAGE = (
    *(OSError, ValueError, EOFError, RuntimeError, SyntaxError, TokenError, struct.error),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)
_copies: weakref.WeakValueDictionary[Hashable, Unpacked] = weakref.WeakValueDictionary()
"""A file that is opened again while its copy is still in use is not unpacked twice."""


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


def open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def start_of(file: IO[bytes]) -> bytes:
    """The first bytes of a file that has just been opened. They are not used up."""
    return bytes(cast(Any, file).peek(START_BYTES)[:START_BYTES])


@dataclass(frozen=True)
class Member:
    """A file of a data set."""

    folders: tuple[str, ...]
    """From the path that the user gave, inclusive. A zip file counts as a folder."""
    file_name: str
    """Empty for the entry of a folder itself."""
    raw: Opener
    container: Path
    """The file on disk: itself, or the archive that holds it."""

    @classmethod
    def on_disk(cls, path: Path, folders: tuple[str, ...] = ()) -> "Member":
        return cls(folders, path.name, partial(open_file, path), path)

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

    @property
    def is_compressed(self) -> bool:
        return self.file_name.lower().endswith(_COMPRESSED_ENDINGS)

    @property
    def is_plain(self) -> bool:
        """It lies on disk as it is."""
        return self.file_name == self.container.name and not self.is_compressed

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explaining_damage(), self.raw() as file:
            # A browser may unpack a download and keep its name, so the name alone does not tell.
            start = start_of(file)
            codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
            content = codec.open(file) if codec and self.is_compressed else file
            check_fetched(start_of(content))
            yield content


class RandomAccess:
    """Opens a member so that seeking in it is quick. One that is compressed or archived is unpacked on first use."""

    def __init__(self, member: Member) -> None:
        self.member = member

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomAccess, (self.member,)

    def __call__(self) -> AbstractContextManager[IO[bytes]]:
        return self.member.open() if self.member.is_plain else self._copy.open()

    @cached_property
    def _copy(self) -> Unpacked:
        status = self.member.container.stat()
        identity = (self.member.container.resolve(), self.member.place, status.st_mtime_ns, status.st_size)
        return _copies.get(identity) or _copies.setdefault(identity, Unpacked(self._parts(status.st_size)))

    def _parts(self, packed_bytes: int) -> Iterator[bytes]:
        limit = most_unpacked(packed_bytes)
        with self.member.open() as file:
            while part := file.read(_COPY_BYTES):
                if file.tell() > limit:
                    raise InputError(f"it unpacks past the limit of {limit:,} bytes for its size. Unpack it first.")
                yield part


def is_tar(name: str) -> bool:
    return name.lower().endswith(_TAR_ENDINGS)


def is_collection(path: Path) -> bool:
    return path.is_dir() or is_tar(path.name) or path.suffix.lower() == ".zip"


def list_members(path: Path) -> list[Member]:
    """Everything in a folder or an archive but hidden files."""
    with explaining_damage():
        lister = _in_folder if path.is_dir() else _in_tar if is_tar(path.name) else _in_zip
        found = list(lister(path, (path.resolve().name.removesuffix(".zip"),)))
    return [member for member in found if not any(map(_is_hidden, (*member.folders[1:], member.file_name)))]


def one_set(members: list[Member]) -> list[Member]:
    """The files of one data set, which lie in one folder. One that is there both packed and unpacked counts once."""
    if len(folders := sorted({"/".join(member.folders) for member in members})) > 1:
        raise InputError(f"it holds several data sets, in {' and '.join(folders[:3])}. Give the path of one.")
    unique = {member.name: member for member in sorted(members, key=lambda member: -len(member.file_name))}
    return [unique[name] for name in sorted(unique)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _in_folder(folder: Path, folders: tuple[str, ...]) -> Iterator[Member]:
    yield Member(folders, "", partial(open_file, folder), folder)
    for path in sorted(folder.iterdir()):
        if _is_hidden(path.name):
            continue
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):
                yield from _in_folder(path, (*folders, path.name))
        elif path.suffix.lower() != ".zip":
            yield Member.on_disk(path, folders)
        elif not path.with_suffix("").exists():
            with errors_at(path.name), explaining_damage():
                yield from _in_zip(path, (*folders, path.stem))


def _archived(archive: Path, folders: tuple[str, ...], name: str, is_folder: bool, raw: Opener) -> Member:
    parts = (*PurePosixPath(name).parts, *[""] * is_folder) or ("",)
    # Test.zip holds Test/, which is one level and not two.
    inner = parts[1:] if len(parts) > 1 and parts[0] == folders[-1] and len(folders) > 1 else parts
    return Member((*folders, *inner[:-1]), inner[-1], raw, archive)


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
    with Member.on_disk(path).open():
        shared = _Zip(path)
    for name in shared.archive.namelist():
        yield _archived(path, folders, name, name.endswith("/"), partial(shared.open, name))


def _in_tar(path: Path, folders: tuple[str, ...]) -> Iterator[Member]:
    whole = RandomAccess(Member.on_disk(path))
    with whole() as file, tarfile.open(fileobj=file) as archive:
        for entry in archive:
            if entry.isfile() or entry.isdir():
                yield _archived(path, folders, entry.name, entry.isdir(), partial(_open_in_tar, whole, entry))


@contextmanager
def _open_in_tar(whole: Opener, entry: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with whole() as file, tarfile.open(fileobj=file) as archive:
        yield cast(IO[bytes], archive.extractfile(entry))


def length(member: Member) -> int:
    """In bytes, once unpacked."""
    with member.open() as file:
        return file.seek(0, os.SEEK_END)
