"""Pillow images, as raw pixels: no file format's decoder ever reads the other side's bytes."""

from typing import Any

from PIL import Image

from earnest_guest.values._format import (
    SCALAR_TYPES,
    Node,
    Tag,
    TooLarge,
    Unsupported,
    builds,
    require,
)

MAX_PIXELS = 2**27
_MAX_EMPTY_SIDE = 1_024  # Pillow allocates for each row, even of an image with no width
_BITS_PER_PIXEL = (
    {"1": 1, "L": 8, "P": 8}
    | dict.fromkeys(("LA", "La", "PA", "I;16", "I;16L", "I;16B", "I;16N"), 16)
    | dict.fromkeys(("RGB", "YCbCr", "LAB", "HSV"), 24)
    | dict.fromkeys(("RGBA", "RGBa", "RGBX", "CMYK", "I", "F"), 32)
)


def split(image: Any) -> Node:
    if not isinstance(image, Image.Image) or image.mode not in _BITS_PER_PIXEL:
        raise Unsupported
    if not _fits(*image.size):
        raise TooLarge(f"is too large: an image has at most {MAX_PIXELS:,} pixels")
    pixels = image.tobytes()
    palette = None
    if image.mode in ("P", "PA") and image.palette:
        mode = "RGBA" if image.palette.mode == "RGBA" else "RGB"
        palette = mode, bytes(image.getpalette(mode))
    info = {key: held for key, held in image.info.items() if type(key) is str and _is_plain(held)}
    return Node(Tag.IMAGE, (image.mode, *image.size, palette, info), pixels)


def _fits(width: int, height: int) -> bool:
    if width > 0 and height > 0:
        return width * height <= MAX_PIXELS
    return 0 <= width + height <= _MAX_EMPTY_SIDE and width * height == 0


def _is_plain(held: object) -> bool:
    items = held if type(held) is tuple else (held,)
    return {*map(type, items)} <= SCALAR_TYPES | {bytes}


@builds(Tag.IMAGE, str, int, int, tuple | None, dict)
def _build(
    pixels: memoryview, mode: str, width: int, height: int, palette: Any, info: dict[Any, Any]
) -> object:
    require(mode in _BITS_PER_PIXEL and _fits(width, height), "An image is malformed or too large.")
    row = -(-width * _BITS_PER_PIXEL[mode] // 8)
    require(row * height == len(pixels), "An image's data has the wrong size.")
    image = Image.frombytes(mode, (width, height), pixels)
    if palette is not None:
        palette_mode, colours = palette
        sound = type(palette_mode) is str and palette_mode in ("RGB", "RGBA")
        require(
            sound and type(colours) is bytes and len(colours) <= 1024, "A palette is malformed."
        )
        image.putpalette(colours, palette_mode)
    image.info = info
    return image
