"""A slide as tiles: decoded directly where possible, in threads, and cached for the viewer."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from reconmil_core.base.errors import SlideError
from reconmil_core.slides.geometry import Box
from reconmil_core.slides.pools import READ_THREADS, in_threads
from reconmil_core.slides.source import (
    Level,
    Pixels,
    Source,
    UnreadableRegionError,
    fill,
    overlap,
    undecodable_tile,
    window,
)
from reconmil_core.slides.tiff_tiles import DECODE_ERRORS, TiffTiles

CACHE_BYTES = 64 * 2**20  # two 4K screens
JPEG_RATIOS = (2, 4, 8)  # by which the decoder can shrink, for less work than not shrinking


class TileReader:
    """Tiles are numbered row by row within their level."""

    def __init__(self, path: Path, source: Source, direct: dict[int, TiffTiles]) -> None:
        self.source = source
        self._path, self._direct, self._levels = path, dict(direct), list(source.levels)
        # By (stored level, ratio): further levels, numbered after the stored ones.
        self.shrunk_levels: dict[tuple[int, int], int] = {}
        for (number, tiles), ratio in product(direct.items(), JPEG_RATIOS):
            level = source.levels[number]
            if tiles.can_shrink and not any(side % ratio for side in level.tile_xy):
                self.shrunk_levels[number, ratio] = len(self._levels)
                self._direct[len(self._levels)] = tiles.shrunk()
                self._levels.append(_shrunk(level, ratio))
        self._cache: OrderedDict[tuple[int, int], Pixels] = OrderedDict()
        self._cached_bytes = 0
        self._cache_lock = threading.Lock()

    def n_columns(self, level: int) -> int:
        info = self._levels[level]
        return -(-info.size_xy[0] // info.tile_xy[0])

    def n_tiles(self, level: int) -> int:
        info = self._levels[level]
        return self.n_columns(level) * -(-info.size_xy[1] // info.tile_xy[1])

    def read(
        self, level: int, box: Box, damaged: list[tuple[Box, SlideError]] | None = None
    ) -> Pixels:
        """Any box of a level.

        A damaged tile raises, unless there is a list to note it in. Its pixels are then undefined.
        """
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        inside = overlap(box, Box(0, 0, *self._levels[level].size_xy))
        if inside != box:
            fill(pixels, self.source.background)
        if inside is None:
            return pixels

        def paste(number: int, tile: Pixels) -> None:
            tile_box = self._tile_box(level, number)
            if part := overlap(tile_box, inside):
                pixels[window(part, box)] = tile[window(part, tile_box)]

        def load(numbers: list[int]) -> None:
            width, height = self._levels[level].tile_xy
            tiles = [np.empty((height, width, 3), np.uint8) for _ in numbers]
            errors = self.decode(level, numbers, tiles)
            for place, (number, tile) in enumerate(zip(numbers, tiles, strict=True)):
                if place not in errors:
                    paste(number, tile)
                    self._remember((level, number), tile)
                elif damaged is None:
                    raise errors[place]
                else:
                    damaged.append((self._tile_box(level, number), errors[place]))

        missing = []
        for number in self._numbers(level, inside):
            if (tile := self._recall((level, number))) is None:
                missing.append(number)
            else:
                paste(number, tile)
        share = min(16, max(1, -(-len(missing) // READ_THREADS)))
        shares = [missing[start : start + share] for start in range(0, len(missing), share)]
        in_threads("tiles", load, shares)
        return pixels

    def read_uncached(self, level: int, box: Box, out: Pixels) -> None:
        """One box straight from the source, in the caller's thread."""
        inside = overlap(box, Box(0, 0, *self._levels[level].size_xy))
        if inside != box:
            fill(out, self.source.background)
        if inside:
            out[window(inside, box)] = self.source.read(level, inside)

    def decode(
        self, level: int, numbers: Sequence[int], out: Sequence[Pixels]
    ) -> dict[int, UnreadableRegionError]:
        """Fill `out` in the caller's thread; return the damaged tiles by their place in it.

        What a tile holds beyond the level's edge is undefined.
        """
        damaged = {}
        is_final = level in self._direct and self._direct[level].is_failure_final
        for place in self._decode_directly(level, numbers, out):
            box = self._tile_box(level, numbers[place])
            try:
                if is_final:
                    raise undecodable_tile(self._path, self._levels[level], box)
                self.read_uncached(level, box, out[place])
            except UnreadableRegionError as error:
                damaged[place] = error
        return damaged

    def close(self) -> None:
        with self._cache_lock:
            self._cache.clear()

    def _decode_directly(
        self, level: int, numbers: Sequence[int], out: Sequence[Pixels]
    ) -> list[int]:
        """Returns the places of the tiles that it could not decode."""
        if (tiles := self._direct.get(level)) is None:
            return list(range(len(numbers)))
        left = []
        try:
            for place, data in enumerate(tiles.fetch(numbers)):
                if not data:
                    fill(out[place], self.source.background)
                    continue
                try:
                    tiles.decode(data, out[place])
                except DECODE_ERRORS:
                    left.append(place)
        except OSError as error:
            raise SlideError(
                f"{self._path}: cannot be read ({error.strerror or error}). "
                "Check that its drive is connected and that the file is not being changed."
            ) from error
        return left

    def _tile_box(self, level: int, number: int) -> Box:
        width, height = self._levels[level].tile_xy
        row, column = divmod(number, self.n_columns(level))
        return Box(column * width, row * height, width, height)

    def _numbers(self, level: int, box: Box) -> Iterator[int]:
        width, height = self._levels[level].tile_xy
        n_columns = self.n_columns(level)
        for row in range(box.y // height, (box.y + box.height - 1) // height + 1):
            for column in range(box.x // width, (box.x + box.width - 1) // width + 1):
                yield row * n_columns + column

    def _recall(self, key: tuple[int, int]) -> Pixels | None:
        with self._cache_lock:
            if key in self._cache:
                self._cache.move_to_end(key)
            return self._cache.get(key)

    def _remember(self, key: tuple[int, int], tile: Pixels) -> None:
        with self._cache_lock:
            if key not in self._cache:
                self._cache[key] = tile
                self._cached_bytes += tile.nbytes
            while self._cached_bytes > CACHE_BYTES:
                self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes


def _shrunk(level: Level, ratio: int) -> Level:
    (width, height), (tile_width, tile_height) = level.size_xy, level.tile_xy
    return Level(
        size_xy=(-(-width // ratio), -(-height // ratio)),
        downsample=level.downsample * ratio,
        tile_xy=(tile_width // ratio, tile_height // ratio),
    )
