"""The one image loader: any photo to upright 8-bit RGB."""

import io
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps

from csan.errors import CsanError, reason

Photo = str | Path | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000
# Pillow knows more, but some of them (EPS) run another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:
    # Pillow's own limit is below a 200-megapixel phone photo.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)


def load_photo(photo: Photo) -> Image.Image:
    """Arrays are (H, W), (H, W, 3) or (H, W, 4): uint8, or floats from 0 to 1."""
    try:
        if isinstance(photo, np.ndarray):
            return _upright_rgb(_from_array(photo))
        if isinstance(photo, Image.Image):
            return _upright_rgb(photo)
        with Image.open(photo, formats=_FORMATS) as image:
            return _upright_rgb(image)
    except Image.UnidentifiedImageError:
        raise CsanError("it is empty, or is not a photo") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, ImageCms.PyCMSError) as error:
        raise CsanError(reason(error)) from error


def _too_large() -> CsanError:
    return CsanError(f"it passes the limit of {MAX_PIXELS // 10**6} megapixels")


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise CsanError(f"an array must be (H, W, 3), uint8 or floats from 0 to 1, not {array.shape} {array.dtype}")
    return Image.fromarray(array)


def _upright_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's convert() clips deep greys at 255, which turns the picture white (or, from floats, black).
        grey = np.asarray(image, np.float32)
        white = 65535 if image.mode.startswith("I;16") or grey.max() > 255 else 255 if grey.max() > 1 else 1
        image = Image.fromarray((grey * (255 / white)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
