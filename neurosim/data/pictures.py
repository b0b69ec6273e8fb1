"""Picture files, such as PNG and JPEG."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from neurosim.data.array_files import Samples
from neurosim.data.members import Member, within
from neurosim.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
# Named, because Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP")


def is_grey(image: "Image") -> bool:
    if image.mode.startswith(("I", "F")):
        raise InputError("it has more than 8 bits a pixel. Save it with 8, or pass an array of intensities.")
    return image.mode in ("1", "L", "LA")


def pixels(image: "Image", grey: bool) -> NDArray[np.uint8]:
    """Channels first."""
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB"))).transpose(2, 0, 1)


@contextmanager
def _opened(member: Member) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    with within(member.place if member.folders else ""), member.open() as file:
        try:
            yield Image.open(file, formats=_FORMATS)
        except (UnidentifiedImageError, Image.DecompressionBombError):
            raise InputError("it is damaged, too large, or not a picture. Save it again, or remove it.") from None


def open_pictures(members: list[Member]) -> Samples:
    """All in colour if any is."""
    size, grey = None, True
    for member in members:
        with _opened(member) as image:
            size, grey = size or image.size, is_grey(image) and grey
            if image.size != size:
                raise InputError(
                    f"it is {image.width}x{image.height}, but {members[0].place} is {size[0]}x{size[1]}. "
                    "Resize the pictures as in training."
                )
    shape = (len(members), 1 if grey else 3, *reversed(size or ()))
    return Samples.one_by_one(shape, np.dtype(np.uint8), partial(_picture, members, grey), are_images=True)


def _picture(members: list[Member], grey: bool, index: int) -> NDArray[np.uint8]:
    with _opened(members[index]) as image:
        return pixels(image, grey)
