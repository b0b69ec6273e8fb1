"""Choosing a few samples that stand for a whole data set."""

import numpy as np
from numpy.typing import ArrayLike

from neurosim.arrays import Ints


def is_grouped(labels: ArrayLike) -> bool:
    """Whether samples of a class stand together: the label changes at most half as often as in a random order."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    changes = np.count_nonzero(np.diff(classes))
    changes_by_chance = len(classes) - (sizes**2).sum() / len(classes)
    return len(sizes) > 1 and bool(changes <= changes_by_chance / 2)


def spread(total: int, n: int) -> Ints:
    """`n` ascending indices below `total`, one from each of `n` equal stretches.

    Each is random within its stretch, so that the draw cannot fall in step with an order that repeats. The seed is
    fixed, so that every run and every design gets the same samples.
    """
    edges = np.arange(n + 1) * total // n
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def draw(n: int, total: int, labels: Ints | None) -> Ints:
    """`n` ascending indices, spread over the data set and over its classes."""
    if n >= total:
        return np.arange(total)
    if labels is None:
        return spread(total, n)
    classes, sizes = np.unique(labels, return_counts=True)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    if n < len(classes):
        return np.sort(np.concatenate(by_class)[spread(total, n)])
    shares = _shares(n, sizes)
    chosen = [members[spread(len(members), share)] for members, share in zip(by_class, shares, strict=True)]
    return np.sort(np.concatenate(chosen))


def _shares(n: int, sizes: Ints) -> list[int]:
    """How many of the `n` each class gets: one, and the rest in proportion to its other samples."""
    others = np.cumsum(sizes - 1)
    handed_out = others * (n - len(sizes)) // others[-1]
    return list(1 + np.diff(handed_out, prepend=0))


def kept_samples(limit: int | None, total: int, labels: Ints | None) -> Ints:
    """What `--samples` keeps: the first so many, unless those would hold only the first classes."""
    n = min(limit or total, total)
    if labels is not None and is_grouped(labels):
        return draw(n, total, labels)
    return np.arange(n)
