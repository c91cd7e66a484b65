"""Images of any kind, made into uint8 arrays of one shape."""

import io
import os
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageOps

from protojax.errors import UserError

type Shape = tuple[int, ...]
type Picture = Any  # A path, a Pillow image, or an array of one image.

LARGEST_SIDE = 1024
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")

_LARGEST_KEPT_SIDE = 96
_SIZES_SAMPLED = 50
_BLOCK = 128
_OVERSHOOT = 0.2  # Resampling takes floats a little past 0 and 1.
_CHANNELS = (1, 3, 4)


class Sizing(NamedTuple):
    """How to choose the shape that images are given."""

    side: int | None = None  # The user's choice.
    default_side: int = 64  # For pictures that are large or differ in size.

    def of_array(self, shape: Shape) -> Shape:
        """Images that come in one array keep their size."""
        height, width = (self.side, self.side) if self.side else shape[:2]
        if max(height, width) > LARGEST_SIDE:
            raise UserError(f"Images of {width}×{height} pixels are too large. Set image_size.")
        return height, width, 1 if shape[2] == 1 else 3

    def of_pictures(self, pictures: Sequence[Picture]) -> Shape:
        """Always in colour, since later pictures may be."""
        if self.side:
            return self.side, self.side, 3
        rows = np.unique(np.linspace(0, len(pictures) - 1, _SIZES_SAMPLED).astype(int))
        sizes = [_open(pictures[row], row, 2 * self.default_side).size for row in rows]
        width, height = sizes[0]
        if len(set(sizes)) == 1 and max(width, height) <= _LARGEST_KEPT_SIDE:
            return height, width, 3
        side = min(statistics.median_low(map(min, sizes)), self.default_side)
        return side, side, 3


def as_pixels(images: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """uint8 `[images, height, width, channels]`. `rows` number the images in messages."""
    images = channels_last(images)
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind in "fb":
        scale, slack, expected = 255.0, _OVERSHOOT * 255, "floats from 0 to 1"
    elif images.dtype.kind in "iu":
        sixteen_bit = images.dtype.kind == "u" and images.dtype.itemsize == 2
        scale, slack, expected = 1 / 257 if sixteen_bit else 1, 0, "integers from 0 to 255"
    else:
        raise UserError(f"Images must be numbers, not {images.dtype}.")
    levels = images.astype(np.float32) * scale
    usable = (np.abs(levels - 127.5) <= 127.6 + slack).all(axis=(1, 2, 3))
    if not usable.all():
        row = int(np.argmin(usable))
        low, high = images[row].min(), images[row].max()
        found = "NaN" if np.isnan(low) else f"values from {low:g} to {high:g}"
        raise UserError(
            f"The image in row {rows[row]} has {found}. Give uint8 pixels or {expected}, "
            "without normalising them."
        )
    return np.rint(levels.clip(0, 255)).astype(np.uint8)


def channels_last(images: np.ndarray) -> np.ndarray:
    """Also takes images with no channel axis, and PyTorch's layout."""
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[3] in _CHANNELS:
        return images
    if images.ndim == 4 and images.shape[1] in _CHANNELS:
        return images.transpose(0, 2, 3, 1)
    raise UserError(f"An image needs a height, a width and 1, 3 or 4 channels: {images.shape[1:]}.")


def conform(pixels: np.ndarray, shape: Shape) -> np.ndarray:
    """Gives a block of `as_pixels` the `shape`."""
    return pixels if pixels.shape[1:] == shape else np.concatenate(list(decode(pixels, shape)))


def decode(pictures: Sequence[Picture] | np.ndarray, shape: Shape) -> Iterator[np.ndarray]:
    """Blocks of the pictures, cropped about their centres and resized to `shape`."""
    height, width, channels = shape

    def one(row: int) -> np.ndarray:
        image = _open(pictures[row], row, max(height, width))
        image = ImageOps.fit(image, (width, height)).convert("L" if channels == 1 else "RGB")
        return np.asarray(image).reshape(shape)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(pictures), _BLOCK):
            yield np.stack(list(pool.map(one, range(start, min(start + _BLOCK, len(pictures))))))


def _open(picture: Picture, row: int, side: int) -> Image.Image:
    """Upright and in RGB, at a size that is ample for resizing to `side`."""
    if not isinstance(picture, str | os.PathLike | Image.Image):
        pixels = as_pixels(np.asarray(picture)[None], [row])[0]
        return _to_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), row)
    try:
        if isinstance(picture, Image.Image):
            return _to_rgb(ImageOps.exif_transpose(picture), row)
        with Image.open(picture, formats=FORMATS) as image:
            image.draft(None, (4 * side, 4 * side))  # A large JPEG decodes far faster in part.
            return _to_rgb(ImageOps.exif_transpose(image), row)
    except Exception as error:  # Pillow's decoders raise many kinds.
        name = f"the image in row {row}" if isinstance(picture, Image.Image) else picture
        known = not isinstance(error, Image.UnidentifiedImageError)
        cause = error if known else f"it is damaged, or none of {', '.join(FORMATS)}"
        raise UserError(f"Cannot read {name}: {cause}") from None


def _to_rgb(image: Image.Image, row: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        levels = np.asarray(image, np.float32 if image.mode == "F" else np.uint16)
        image = Image.fromarray(as_pixels(levels[None], [row])[0, ..., 0])
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")  # type: ignore[return-value,arg-type]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
