"""Picture files, such as PNG and JPEG, as a viewer shows them."""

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
_OPAQUE = 255


def is_grey(image: "Image", alpha: str | None) -> bool:
    if image.mode.startswith(("I", "F")):
        raise InputError("it has more than 8 bits a pixel. Save it with 8, or pass an array of intensities.")
    return alpha == "only" or image.mode in ("1", "L", "LA")


def pixels(image: "Image", grey: bool, alpha: str | None) -> NDArray[np.uint8]:
    """Channels first. `alpha` is the option that says what becomes of transparency."""
    shown = _flattened(_upright(image), alpha).convert("L" if grey else "RGB")
    return np.atleast_3d(np.asarray(shown)).transpose(2, 0, 1)


def _upright(image: "Image") -> "Image":
    """A camera stores a picture as its sensor lay, with a tag that says how to turn it."""
    from PIL import ImageOps

    return (ImageOps.exif_transpose(image) or image) if "exif" in image.info else image


def _flattened(image: "Image", alpha: str | None) -> "Image":
    from PIL import Image

    if not image.has_transparency_data and alpha != "only":
        return image
    coloured = image.convert("RGBA")
    opacity = coloured.getchannel("A")
    if alpha == "only":
        return opacity
    if alpha in ("black", "white"):
        return Image.alpha_composite(Image.new("RGBA", image.size, alpha), coloured)
    if alpha is None and np.asarray(opacity).min() < _OPAQUE:
        raise InputError(
            "it has transparent pixels, so how it looks depends on what lies behind it. Add --alpha black or white "
            "for that background, --alpha only if its ink is in the alpha channel, or --alpha ignore to drop that "
            "channel as torchvision does."
        )
    return coloured


@contextmanager
def _opened(member: Member) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    with within(member.place if member.folders else ""), member.open() as file:
        try:
            yield Image.open(file, formats=_FORMATS)
        except (UnidentifiedImageError, Image.DecompressionBombError):
            raise InputError("it is damaged, too large, or not a picture. Save it again, or remove it.") from None


def open_pictures(members: list[Member], alpha: str | None) -> Samples:
    """All in colour if any is."""
    first_size = None
    are_grey = True
    for member in members:
        with _opened(member) as image:
            # A JPEG's further frames are previews of the first.
            if getattr(image, "is_animated", False) and image.format != "MPO":
                raise InputError("it holds several frames. Save each as a picture, or all as an array of steps.")
            are_grey &= is_grey(image, alpha)
            width, height = _upright(image).size
            first_size = first_size or (width, height)
            if (width, height) != first_size:
                raise InputError(
                    f"it is {width}x{height}, but {members[0].place} is {first_size[0]}x{first_size[1]}. "
                    "Resize the pictures as in training."
                )
    shape = (len(members), 1 if are_grey else 3, height, width)
    return Samples.one_by_one(shape, np.dtype(np.uint8), partial(_picture, members, are_grey, alpha), are_images=True)


def _picture(members: list[Member], grey: bool, alpha: str | None, index: int) -> NDArray[np.uint8]:
    with _opened(members[index]) as image:
        return pixels(image, grey, alpha)
