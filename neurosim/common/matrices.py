"""Sparse matrices with a hundred million entries, of which NumPy and SciPy would make several widened copies."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Matrix = Any
"""A SciPy CSR array."""

BLOCK_ENTRIES = 2**20
"""Work on a long matrix goes by blocks of about so many entries."""


def one_hot(labels: NDArray[np.integer], n_labels: int, dtype: DTypeLike = np.int64) -> Matrix:
    """Return [item, label] with a 1 at each item's label. A matrix times this has its columns summed by label."""
    starts = np.arange(len(labels) + 1, dtype=np.int32)
    return sparse.csr_array((np.ones(len(labels), dtype), labels.astype(np.int32), starts), (len(labels), n_labels))


def with_entries(matrix: Matrix, entries: NDArray[Any]) -> Matrix:
    """Return a matrix with other entries at the same places, which the two share."""
    return sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def narrowed(matrix: Matrix) -> Matrix:
    """Return it with indices of 32 bits, if they fit. SciPy widens those of any result once one operand has 64."""
    if max(matrix.nnz, *matrix.shape) >= 2**31:
        return matrix
    indices, starts = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
    return sparse.csr_array((matrix.data, indices, starts), matrix.shape)


def pattern(matrix: Matrix) -> Matrix:
    """Return a 1 in the place of each entry. A long matrix's ones take no memory, and cannot be changed."""
    ones = np.broadcast_to(np.int32(1), matrix.nnz)
    return with_entries(matrix, ones if matrix.nnz > BLOCK_ENTRIES else ones.copy())


def block_edges(matrix: Matrix) -> list[tuple[int, int]]:
    """Return the first row and the end row of each block. There is at least one."""
    if matrix.nnz <= BLOCK_ENTRIES:
        return [(0, matrix.shape[0])]
    starts = np.searchsorted(matrix.indptr, np.arange(BLOCK_ENTRIES, matrix.nnz, BLOCK_ENTRIES))
    inner = np.unique(starts[starts < matrix.shape[0]]).tolist()
    return list(pairwise([0, *inner, matrix.shape[0]]))


def rows_between(matrix: Matrix, first: int, end: int) -> Matrix:
    """Return `matrix[first:end]`, in a time that depends only on the entries of those rows."""
    if end - first == matrix.shape[0]:
        return matrix
    starts = matrix.indptr[first : end + 1]
    span = slice(starts[0], starts[-1])
    return sparse.csr_array(
        (matrix.data[span], matrix.indices[span], starts - starts[0]), (end - first, matrix.shape[1])
    )


def row_blocks(matrix: Matrix) -> Iterator[Matrix]:
    return (rows_between(matrix, first, end) for first, end in block_edges(matrix))


def weighted_rows(weights: NDArray[Any], matrix: Matrix) -> NDArray[Any]:
    """Return `weights @ matrix`."""
    return np.asarray(sum(weights[first:end] @ rows_between(matrix, first, end) for first, end in block_edges(matrix)))


def row_sums(matrix: Matrix) -> NDArray[Any]:
    return np.concatenate([block @ np.ones(matrix.shape[1], np.int64) for block in row_blocks(matrix)])


def product(left: Matrix, right: Matrix) -> Matrix:
    """Return `left @ right`."""
    first, *others = (block @ right for block in row_blocks(left))
    return sparse.vstack([first, *others], format="csr") if others else first
