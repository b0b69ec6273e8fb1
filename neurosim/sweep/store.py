"""A sweep's folder, in which finished rows outlast an interruption."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Flags, Ints
from neurosim.common.digests import digest
from neurosim.common.files import check_writable, write_whole
from neurosim.common.messages import Message, respelt, with_options
from neurosim.errors import InputError
from neurosim.mapping.core_mapping import CoreMapping

FORMAT_VERSION = 1
FILE_NAME = "rows.sqlite"
TABLE, PARTIAL_TABLE, FRONT, IMPORTANCE, BEST = (
    "results.csv",
    "results.partial.csv",
    "front.csv",
    "importance.csv",
    "best.yaml",
)
PLOTS = ("front.svg", "lines.svg", "heatmap.svg")
SUMMARY = "summary.json"
_OUTPUTS = (SUMMARY, TABLE, PARTIAL_TABLE, FRONT, IMPORTANCE, BEST, *PLOTS)
_NAME_LENGTH = 12
_CHECKSUM = "checksum(first, n_points, timing, cells, priced)"


def mapping_path(mapping: CoreMapping) -> str:
    """Within the folder. Named by its contents, so that designs with the same mapping share a file."""
    return f"mappings/{digest(mapping)[:_NAME_LENGTH]}.csv"


class RowBlock(NamedTuple):
    """Consecutive rows of one block that have the same mapping."""

    first: int
    n_points: int
    timing: str
    cells: dict[str, Any]
    """What they share, with None for the `priced` keys."""
    priced: dict[str, list[Any]]
    """The keys that follow from varied prices. One that holds words or whole numbers comes with a list of them."""
    values: Doubles
    """[point, priced key]: a figure, NaN for none, or a place in that list."""

    @classmethod
    def of(cls, first: int, n_points: int, timing: str, cells: dict[str, Any]) -> "RowBlock":
        arrays = {key: value for key, value in cells.items() if isinstance(value, np.ndarray)}
        priced, values = {}, np.zeros((n_points, len(arrays)))
        for i, (key, array) in enumerate(arrays.items()):
            priced[key] = sorted(set(array.tolist())) if array.dtype.kind in "Uib" else []
            values[:, i] = np.searchsorted(priced[key], array) if priced[key] else array
        return cls(first, n_points, timing, cells | dict.fromkeys(arrays), priced, values)

    def runs(self, points: Ints) -> Iterator["RowBlock"]:
        """These rows are in fact those of the `points`, which have gaps. Give each consecutive run its own."""
        edges = [0, *(np.flatnonzero(np.diff(points) > 1) + 1).tolist(), len(points)]
        for start, stop in pairwise(edges):
            yield self._replace(first=int(points[start]), n_points=stop - start, values=self.values[start:stop])

    def priced_cells(self, points: slice | Flags, missing: str | None) -> Iterator[tuple[str, list[Any]]]:
        for key in self.priced:
            column = self.column(key)[points]
            yield (
                key,
                (
                    column
                    if self.priced[key]
                    else np.where(np.isnan(column), np.array(missing, object), column.astype(object))
                ).tolist(),
            )

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + self.n_points)

    def column(self, key: str) -> Any:
        """A value for each point or one for all, or None."""
        if key not in self.priced:
            return self.cells.get(key)
        column = self.values[:, list(self.priced).index(key)]
        return np.take(self.priced[key], column.astype(int)) if self.priced[key] else column


def _spelt(cell: Any) -> Any:
    """Workers know nothing of the caller, so the options in their notes and reasons are spelt as they are stored."""
    if isinstance(cell, dict):
        return {key: _spelt(value) for key, value in cell.items()}
    if isinstance(cell, list):
        return list(map(_spelt, cell))
    return respelt(cell) if isinstance(cell, Message) else cell


class Store:
    """The finished rows, and a digest of each output that was made from them, by which a user's edits are known."""

    def __init__(self, folder: Path, database: sqlite3.Connection, overwrite: bool) -> None:
        self.folder = folder
        self._database = database
        self._overwrite = overwrite

    @property
    def fingerprint(self) -> str | None:
        """None until there are rows."""
        found = self._database.execute("SELECT fingerprint FROM sweep WHERE EXISTS (SELECT 1 FROM blocks)").fetchone()
        return str(found[0]) if found else None

    def finished(self, timing: str) -> Ints:
        """The first point of each `RowBlock`. Those of a block are stored together, or not at all."""
        firsts = self._database.execute("SELECT first FROM blocks WHERE timing = ?", (timing,))
        return np.fromiter((first for (first,) in firsts), np.int64)

    def add(self, finished: Iterable[tuple[RowBlock, CoreMapping | None]]) -> None:
        with self._database:
            for rows, mapping in finished:
                if mapping and not (path := self.folder / rows.cells["mapping"]).exists():
                    mapping.save(path)
                record = (*rows[:3], json.dumps([_spelt(rows.cells), rows.priced]), rows.values.astype("<f8").tobytes())
                self._database.execute("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)", record)
                self._database.execute("INSERT INTO checksums VALUES (checksum(?, ?, ?, ?, ?))", record)

    def check(self) -> None:
        """SQLite notices damage to its own structure, but not to a number."""
        changed = self._database.execute(f"SELECT 1 FROM blocks WHERE {_CHECKSUM} NOT IN checksums").fetchone()
        if changed or self._database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("its rows are damaged")

    def read(self, block: slice, timing: str) -> Iterator[RowBlock]:
        query = """
            SELECT first, n_points, cells, priced FROM blocks
            WHERE first >= ? AND first < ? AND timing = ? ORDER BY first
        """
        records = self._database.execute(query, (block.start, block.stop, timing)).fetchall()
        for first, n_points, text, values in records:
            cells, priced = json.loads(text)
            figures = np.frombuffer(values, "<f8").reshape(n_points, len(priced))
            yield RowBlock(first, n_points, timing, cells, priced, figures)

    def write_output(self, name: str, content: bytes | Iterable[str]) -> None:
        parts = [content] if isinstance(content, bytes) else map(str.encode, content)

        def recorded() -> Iterator[bytes]:
            """The digest is stored before the file takes its place, so a kill never leaves one that seems edited."""
            hashed = hashlib.sha256()
            for part in parts:
                hashed.update(part)
                yield part
            with self._database:
                self._database.execute("INSERT OR IGNORE INTO outputs VALUES (?, ?)", (name, hashed.hexdigest()))

        self.refuse_edited([name])
        write_whole(self.folder / name, recorded(), overwrite=True)

    def refuse_edited(self, names: Iterable[str]) -> None:
        """Unless the user allows it, only an output that is as a sweep wrote it may be replaced or removed."""
        for name in () if self._overwrite else names:
            path = self.folder / name
            if not path.is_file():
                continue
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            query = "SELECT 1 FROM outputs WHERE name = ? AND sha256 = ?"
            if not self._database.execute(query, (name, sha256)).fetchone():
                raise InputError(
                    f"{path} is not as the sweep wrote it, and its edits would be lost. ",
                    with_options("Rename it, or add {overwrite:True}. Either way, the finished rows are reused."),
                )

    def remove_outputs(self, but: Collection[str] = ()) -> None:
        stale = [name for name in _OUTPUTS if name not in but]
        self.refuse_edited(stale)
        for name in stale:
            (self.folder / name).unlink(missing_ok=True)

    def start_over(self, fingerprint: str) -> None:
        # Beside no rows, such files are not a sweep's.
        mappings = list(self.folder.glob(f"mappings/{'[0-9a-f]' * _NAME_LENGTH}.csv")) if self.fingerprint else []
        for path in mappings:
            check_writable(path, overwrite=True)
        self.remove_outputs()
        with self._database:
            for table in ("blocks", "checksums", "outputs", "sweep"):
                self._database.execute(f"DELETE FROM {table}")
            self._database.execute("INSERT INTO sweep VALUES (?)", (fingerprint,))
        for path in mappings:
            path.unlink()


@contextmanager
def open_store(folder: Path, exclusive: bool = False, overwrite: bool = False) -> Iterator[Store]:
    """The operating system lets go of an `exclusive` store when its process dies."""
    path = folder / FILE_NAME
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            if exclusive:
                _prepare(database, path)
            yield Store(folder, database, overwrite)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"{folder}: another sweep is running here. ", with_options("Wait for it, or choose another {out}.")
            ) from None
        raise InputError(f"{path}: cannot use it ({error}). Check the disk, or delete it to start over.") from None


def _checksum(*record: Any) -> int:
    return zlib.crc32(record[-1], zlib.crc32(repr(record[:-1]).encode()))


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    database.create_function("checksum", -1, _checksum)
    database.execute("PRAGMA locking_mode = EXCLUSIVE")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise InputError(
            f"{path}: its format version is {version}, not {FORMAT_VERSION}. ", with_options("Choose another {out}.")
        )
    database.executescript(f"""
        BEGIN EXCLUSIVE;
        PRAGMA user_version = {FORMAT_VERSION};
        CREATE TABLE IF NOT EXISTS sweep (fingerprint);
        CREATE TABLE IF NOT EXISTS blocks (first, n_points, timing, cells, priced, PRIMARY KEY (first, timing));
        CREATE TABLE IF NOT EXISTS checksums AS SELECT {_CHECKSUM} AS checksum FROM blocks;
        CREATE TABLE IF NOT EXISTS outputs (name, sha256, PRIMARY KEY (name, sha256));
        COMMIT;
    """)


def check_folder(folder: Path, overwrite: bool) -> None:
    """Outputs beside no store are not a sweep's to replace."""
    check_writable(folder / FILE_NAME, overwrite=True)
    for name in _OUTPUTS:
        check_writable(folder / name, overwrite or (folder / FILE_NAME).exists())


def _not_reusable(folder: Path, is_same_code: bool) -> InputError:
    if is_same_code:
        return InputError(
            f"{folder} holds a sweep with another network, input or setting, whose rows cannot be reused. ",
            with_options("Choose another {out}, or add {overwrite:True}."),
        )
    return InputError(
        f"{folder} holds a sweep by another version of neurosim, whose figures may differ from this one's. It is "
        f"unchanged, and 'neurosim report {folder}' shows it. ",
        with_options(
            "To run the sweep again, choose another {out} to keep both, or add {overwrite:True} to replace it."
        ),
    )


@contextmanager
def resume_store(folder: Path, fingerprint: str, overwrite: bool) -> Iterator[Store]:
    folder.mkdir(parents=True, exist_ok=True)
    with open_store(folder, exclusive=True, overwrite=overwrite) as store:
        if (earlier := store.fingerprint) and earlier != fingerprint and not overwrite:
            raise _not_reusable(folder, is_same_code=earlier.partition(":")[0] == fingerprint.partition(":")[0])
        store.refuse_edited(_OUTPUTS)
        if store.fingerprint != fingerprint:
            store.start_over(fingerprint)
        store.check()
        yield store
