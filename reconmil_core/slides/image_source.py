"""Plain PNG, JPEG and TIFF regions, which are small enough to hold in memory."""

from pathlib import Path

import numpy as np
from PIL import Image

from reconmil_core.base.errors import SlideError
from reconmil_core.slides.geometry import Box
from reconmil_core.slides.source import DEFAULT_TILE_XY, WHITE, Level, Pixels

MAX_PIXELS = 80_000_000
UM_PER_INCH = 25_400


class ImageSource:
    vendor = "image"
    background = WHITE

    def __init__(self, path: Path) -> None:
        with Image.open(path, formats=("PNG", "JPEG", "TIFF")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large(path)
            if image.mode not in ("RGB", "RGBA", "P"):
                raise not_brightfield(path, f"pixels of type {image.mode}")
            dpi = image.info.get("dpi", (0, 0))
            rgba = image.convert("RGBA")
        self.um_per_px_xy: tuple[float, float] | None = (
            (UM_PER_INCH / float(dpi[0]), UM_PER_INCH / float(dpi[1])) if all(dpi) else None
        )
        self.bounds_px = Box(0, 0, *rgba.size)
        self._images = [Image.new("RGB", rgba.size, WHITE)]
        self._images[0].paste(rgba, mask=rgba)
        while max(self._images[-1].size) > 2048:
            self._images.append(self._images[-1].reduce(4))
        self.levels = tuple(
            Level(size_xy=image.size, downsample=4.0**level, tile_xy=DEFAULT_TILE_XY)
            for level, image in enumerate(self._images)
        )

    def read(self, level: int, box: Box) -> Pixels:
        corners = (box.x, box.y, box.x + box.width, box.y + box.height)
        return np.asarray(self._images[level].crop(corners))

    def close(self) -> None:
        self._images.clear()


def too_large(path: Path) -> SlideError:
    return SlideError(
        f"{path}: an image without tiles may have at most {MAX_PIXELS // 10**6} megapixels. "
        "Convert it with `vips tiffsave IN OUT.tif --tile --pyramid --bigtiff`."
    )


def not_brightfield(path: Path, found: str) -> SlideError:
    return SlideError(
        f"{path}: holds {found}, as fluorescence and greyscale images do, but only 8-bit RGB "
        "brightfield can be analysed. If it is brightfield, export it as RGB, with QuPath or "
        "`raw2ometiff --rgb`."
    )
