"""Versioned files of tensors and plain values. Loading one runs no code from it."""

import io
from pathlib import Path
from typing import Any

import torch

from neurosim.errors import InputError
from neurosim.files import PathLike, existing_file, write_whole

FORMAT_VERSION = 1


def store(path: Path, kind: str, content: dict[str, Any], overwrite: bool) -> Path:
    file = io.BytesIO()
    torch.save({"neurosim": kind, "format_version": FORMAT_VERSION, **content}, file)
    return write_whole(path, file.getvalue(), overwrite)


def read_tensors(path: PathLike, remedy: str) -> Any:
    file = existing_file(path)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    # What torch raises depends on where in the file it gives up.
    except Exception:
        raise InputError(f"{path}: it is damaged, or holds more than tensors and plain values. {remedy}") from None


def restore(path: PathLike, kind: str, remedy: str) -> dict[str, Any]:
    content = read_tensors(path, remedy)
    if not isinstance(content, dict) or content.get("neurosim") != kind:
        raise InputError(f"{path}: it is no {kind} that neurosim saved. {remedy}")
    if content.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path}: its format version is {content.get('format_version')}, but this neurosim reads "
            f"{FORMAT_VERSION}. Upgrade neurosim."
        )
    return content
