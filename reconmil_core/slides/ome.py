"""What OpenSlide overlooks in an OME-TIFF: its pixel size, and the pyramid in its sub-images."""

from pathlib import Path

from defusedxml import ElementTree
from tifffile import TiffFile

from reconmil_core.slides.geometry import Box
from reconmil_core.slides.openslide_source import OpenSlideSource
from reconmil_core.slides.source import Level, Pixels, true_downsamples, undecodable_tile
from reconmil_core.slides.tiff_tiles import choose_decoder, sub_pages

UM_PER_UNIT = {"µm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}


class SubImagePyramidSource(OpenSlideSource):
    """Adds the levels that only direct decoding can reach."""

    def __init__(self, path: Path, tiff: TiffFile) -> None:
        super().__init__(path)
        self._n_own_levels = len(self.levels)
        if self._n_own_levels > 1:
            return
        pages = [page for page in sub_pages(tiff) if page.is_tiled and choose_decoder(page)]
        tiles_xy = {(it.imagewidth, it.imagelength): (it.tilewidth, it.tilelength) for it in pages}
        canvas_xy = self.levels[0].size_xy
        if len(tiles_xy) < len(pages) or any(size >= canvas_xy for size in tiles_xy):
            return  # not a pyramid
        sizes_xy = [canvas_xy, *sorted(tiles_xy, reverse=True)]
        ratios = [(canvas_xy[0] / width + canvas_xy[1] / height) / 2 for width, height in sizes_xy]
        downsamples = true_downsamples(sizes_xy, ratios)
        self.levels += tuple(
            Level(size_xy=size_xy, downsample=downsample, tile_xy=tiles_xy[size_xy])
            for size_xy, downsample in zip(sizes_xy[1:], downsamples[1:], strict=True)
        )

    def read(self, level: int, box: Box) -> Pixels:
        if level < self._n_own_levels:
            return super().read(level, box)
        # A sub-image's tile comes here only after direct decoding has rejected it.
        raise undecodable_tile(self._path, self.levels[level], box)


def ome_um_per_px_xy(xml: str) -> tuple[float, float] | None:
    try:
        pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels").attrib
        um_x, um_y = (
            float(pixels[key]) * UM_PER_UNIT[pixels.get(f"{key}Unit", "µm")]
            for key in ("PhysicalSizeX", "PhysicalSizeY")
        )
    except (ElementTree.ParseError, AttributeError, KeyError, ValueError):
        return None
    return um_x, um_y
