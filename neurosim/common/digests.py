"""Digests of contents, by which earlier work is known to be still good."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np
from pydantic import BaseModel
from scipy import sparse


def digest(*values: object) -> str:
    """Iterators are consumed one item at a time."""
    hashed = hashlib.sha256()
    for part in _parts(values):
        hashed.update(part)
    return hashed.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value)
    elif value is None or isinstance(value, str | int | float | np.generic | Enum):
        yield f"{value!r},".encode()
    else:
        yield b"("
        for member in _members(value):
            yield from _parts(member)
        yield b")"


def _members(value: Any) -> Any:
    if is_dataclass(value):
        # A network's `tree` is the file that it came from, which nothing reads again.
        return [type(value).__name__, *(getattr(value, own.name) for own in fields(value) if own.name != "tree")]
    if isinstance(value, sparse.csr_array):
        return value.shape, value.indptr, value.indices, value.data
    if isinstance(value, BaseModel | Mapping):
        return dict(value).items()
    return sorted(value) if isinstance(value, set | frozenset) else value
