"""Direct decoding of a TIFF's tiles, for the layouts where that gives OpenSlide's pixels."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import imagecodecs
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage, TiffPages

from reconmil_core.slides.source import Pixels, Source

Decoder = Callable[[memoryview, Pixels], None]  # fills the array, or raises one of DECODE_ERRORS
DECODE_ERRORS = (ValueError, RuntimeError, IndexError)

LOSSLESS = {COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE}
MAX_GAP_BYTES = 4096  # tiles that lie this close in the file are fetched in one read


class TiffTiles:
    """One level's tiles, numbered row by row."""

    def __init__(self, page: TiffPage, decode: Decoder, file_lock: threading.Lock) -> None:
        self.decode = decode
        # OpenSlide skips Deflate's checksum, so it would turn a tile that fails it into noise.
        self.is_failure_final = page.compression in LOSSLESS
        self.can_shrink = page.compression == COMPRESSION.JPEG
        self._file, self._file_lock = page.parent.filehandle, file_lock
        self._starts = np.array(page.dataoffsets, np.int64)
        self._ends = self._starts + page.databytecounts

    def shrunk(self) -> "TiffTiles":
        """The same tiles, decoded at the size of the array that they are to fill."""
        tiles = copy.copy(self)
        tiles.decode = partial(cast(Callable[..., None], self.decode), shrink=True)
        tiles.is_failure_final = True  # OpenSlide has no such level
        return tiles

    def fetch(self, numbers: Sequence[int]) -> Iterator[memoryview]:
        """Each tile's compressed bytes; none for a tile that was not scanned."""
        starts, ends = self._starts.take(numbers).tolist(), self._ends.take(numbers).tolist()
        first = 0
        for stop in range(1, len(starts) + 1):
            if stop < len(starts) and 0 <= starts[stop] - ends[stop - 1] <= MAX_GAP_BYTES:
                continue
            base = starts[first]
            with self._file_lock:
                self._file.seek(base)
                run = memoryview(self._file.read(ends[stop - 1] - base))
            if len(run) < ends[stop - 1] - base:
                raise OSError("the file ends early")
            for tile in range(first, stop):
                yield run[starts[tile] - base : ends[tile] - base]
            first = stop


def sub_pages(tiff: TiffFile) -> list[TiffPage]:
    first = tiff.pages.first
    return [page.aspage() for page in TiffPages(first)] if first.subifds else []


def all_pages(tiff: TiffFile) -> list[TiffPage]:
    return [page.aspage() for page in tiff.pages] + sub_pages(tiff)


def direct_tiles(tiff: TiffFile, source: Source) -> dict[int, TiffTiles]:
    """The levels whose tiles can be decoded without OpenSlide."""
    if source.vendor not in ("aperio", "generic-tiff"):
        return {}
    pages = [page for page in all_pages(tiff) if page.is_tiled]
    file_lock = threading.Lock()
    tiles = {}
    for number, level in enumerate(source.levels):
        matches = [page for page in pages if (page.imagewidth, page.imagelength) == level.size_xy]
        if len(matches) != 1:
            continue
        page = matches[0]
        is_sparse_aperio = source.vendor == "aperio" and 0 in page.databytecounts
        if is_sparse_aperio and number > 0:
            break
        if (page.tilewidth, page.tilelength) == level.tile_xy and (decode := choose_decoder(page)):
            tiles[number] = TiffTiles(page, decode, file_lock)
        if is_sparse_aperio:
            break  # An empty tile spoils those above it, which OpenSlide draws afresh.
    return tiles


def choose_decoder(page: TiffPage) -> Decoder | None:
    layout = (page.samplesperpixel, page.dtype, page.planarconfig, page.imagedepth)
    if layout != (3, np.uint8, PLANARCONFIG.CONTIG, 1) or page.tags.valueof("Orientation", 1) != 1:
        return None
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if page.compression == COMPRESSION.JPEG and (is_rgb or page.photometric == PHOTOMETRIC.YCBCR):
        # Adobe's marker tells the decoder the colour space, which only the TIFF tag knows.
        adobe = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00" + bytes([not is_rgb])
        return partial(_decode_jpeg, b"\xff\xd8" + adobe + (page.jpegtables or b"")[2:-2])
    if page.compression == COMPRESSION.APERIO_JP2000_RGB:
        return _decode_jpeg2000
    if page.compression in LOSSLESS and is_rgb:
        return partial(_decode_lossless, page.decode)
    return None


def _decode_jpeg(header: bytes, data: memoryview, out: Pixels, *, shrink: bool = False) -> None:
    start = 2
    while data[start + 1] & 0xF0 == 0xE0:  # The tile's own APPn markers would overrule ours.
        start += 2 + 256 * data[start + 2] + data[start + 3]
    height, width = out.shape[:2] if shrink else (0, 0)
    # Strict, as OpenSlide is: a lenient decoder paints damaged data grey and says nothing.
    tile = simplejpeg.decode_jpeg(
        header + data[start:], min_height=height, min_width=width, buffer=out, strict=True
    )
    if tile.shape != out.shape:
        raise ValueError("the tile has the wrong size")


def _decode_jpeg2000(data: memoryview, out: Pixels) -> None:
    imagecodecs.jpeg2k_decode(bytes(data), numthreads=1, out=out)


def _decode_lossless(decode_segment: Callable, data: memoryview, out: Pixels) -> None:
    out[:] = decode_segment(bytes(data), 0)[0][0]
