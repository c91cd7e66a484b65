"""Image preprocessing, done once when a source is decoded."""

import numpy as np
from PIL import Image, ImageOps


def to_square(pixels: np.ndarray, size: int | None) -> np.ndarray:
    """Crops uint8 `[height, width, channels]` to its central square and resizes it, if asked."""
    if size is None:
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    return np.asarray(ImageOps.fit(image, (size, size))).reshape(size, size, -1)
