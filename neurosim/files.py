"""Reading users' text files, and writing outputs whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from neurosim.errors import InputError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{file}: this is a folder. Give the path of a file.")
    if not file.exists():
        raise InputError(f"{file}: no such file. Check the path.")
    return file


def read_text(path: PathLike) -> str:
    try:
        return existing_file(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Check the path, or save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from None


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse a bad destination. Call this before the work, so that none of it is lost."""
    if path.is_dir():
        raise InputError(f"{path}: this is a folder. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another place, or add --overwrite.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: {folder} is not a folder that can be written to. Choose another place.")


def write_whole(path: Path, content: str | bytes | Iterable[str], overwrite: bool) -> Path:
    """Write beside the destination and then rename, so that no reader meets half a file."""
    check_writable(path, overwrite)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                parts = [content] if isinstance(content, str | bytes) else content
                file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror}). Choose another place.") from None
    return path
