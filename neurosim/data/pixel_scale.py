"""Which value of an array stands for an intensity of 1."""

from neurosim.data.array_files import Samples
from neurosim.data.encodings import OF_INTENSITIES
from neurosim.errors import InputError

WHITE = 255
_DIMMEST_WHITE = 32
"""No set of 8-bit pictures is darker than this throughout. Pictures of 4 bits, or counts, may well be."""


def _range(samples: Samples, enough: float) -> tuple[float, float]:
    """The smallest and the largest value, of as many samples as it takes to find one that is large `enough`."""
    smallest = largest = 0.0
    for chunk in samples.scan():
        smallest = min(smallest, float(chunk.min()))
        largest = max(largest, float(chunk.max()))
        if largest >= enough:
            break
    return smallest, largest


def look_like_pixels(samples: Samples) -> bool:
    """Whether they are whole numbers in the range of 8-bit pictures."""
    if samples.dtype.kind not in "iu" or samples.are_counts:
        return False
    smallest, largest = _range(samples, _DIMMEST_WHITE)
    return smallest >= 0 and _DIMMEST_WHITE <= largest <= WHITE


def full_scale_of(samples: Samples, encoding: str, given: float | None) -> float | None:
    """What the values are divided by. None if nothing says, so that they are taken as they are."""
    if samples.are_images:
        return (given or WHITE) if encoding != "spikes" else None
    if given == 1:
        return given
    if given:
        # Values up to 1 are intensities already.
        return given if _range(samples, enough=2)[1] > 1 else 1
    if encoding not in OF_INTENSITIES or samples.dtype.kind not in "iu":
        return None
    largest = _range(samples, _DIMMEST_WHITE)[1]
    if 1 < largest < _DIMMEST_WHITE:
        raise InputError(
            f"it holds whole numbers up to only {largest:g}, which is very dark for 8-bit pixels. Add --full-scale, "
            f"the value that stands for an intensity of 1: {WHITE} for such pixels, or else perhaps {largest:g}."
        )
    return WHITE if largest > 1 else 1
