"""From a request's bytes to pixels, and back. None of this is particular to gpusched."""

import io

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 4096 * 4096
MAX_SIDE = 16384

Pixels = NDArray[np.uint8]


def decode(body: bytes) -> Pixels:
    """The image as rows of RGB, the right way up."""
    too_large = HTTPException(
        413, f"The image exceeds {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side. Scale it down."
    )
    try:
        image = Image.open(io.BytesIO(body), formats=["PNG", "JPEG", "WEBP"])  # reads the header
        if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
            raise too_large
        if image.mode.startswith("I"):  # converting would clip it to white
            raise HTTPException(415, "The image has 16-bit gray levels. Save it with 8.")
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except UnidentifiedImageError:
        raise HTTPException(415, "Send a PNG, JPEG or WebP file as the request's body.") from None
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError) as error:
        raise HTTPException(400, f"The image is damaged: {error}.") from None


def encode(pixels: Pixels) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
