"""Choose the reader for a file, or say why there is none."""

import logging
import math
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import openslide
from PIL import Image, UnidentifiedImageError
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from reconmil_core.base.errors import SlideError
from reconmil_core.slides.discovery import MIRAX_INDEX, UNSUPPORTED_FORMATS
from reconmil_core.slides.image_source import ImageSource, not_brightfield, too_large
from reconmil_core.slides.ome import SubImagePyramidSource, ome_um_per_px_xy
from reconmil_core.slides.openslide_source import OpenSlideSource
from reconmil_core.slides.source import COPY_AGAIN, Source
from reconmil_core.slides.tiff_tiles import all_pages

MAX_TILE_PX = 8192
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What the libraries raise for a file that is not what its first bytes promise.
DAMAGE_ERRORS = (
    openslide.OpenSlideError, OSError, ValueError, LookupError, ArithmeticError, TypeError,
    SyntaxError, struct.error,
)  # fmt: skip
CONVERT = (
    "Export it as SVS, DICOM or tiled RGB TIFF with the scanner's software, "
    "or as OME-TIFF with QuPath."
)

# tifffile would print its own account of a damaged file beside ours.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_source(path: Path, resources: ExitStack) -> tuple[Source, TiffFile | None]:
    """The slide's reader, and its TIFF structure if it has one. `resources` closes both."""
    is_tiff = _check_file(path) in TIFF_SIGNATURES
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        # NDPI bends the TIFF format, and OpenSlide needs no help with it.
        tiff = _open_tiff(path, vendor, resources) if is_tiff and vendor != "hamamatsu" else None
        source: Source
        if vendor is None and path.suffix.lower() != ".mrxs":
            source = ImageSource(path)
        elif tiff and vendor == "generic-tiff":
            source = SubImagePyramidSource(path, tiff)
        else:
            source = OpenSlideSource(path)
    except Image.DecompressionBombError as error:
        raise too_large(path) from error
    except UnidentifiedImageError as error:
        raise SlideError(
            f"{path}: is not a slide that can be read; it is damaged, or of another format. "
            f"{CONVERT}"
        ) from error
    except DAMAGE_ERRORS as error:
        raise SlideError(
            f"{path}: cannot be opened ({error}). It is damaged, or of a kind that cannot be "
            f"read. {CONVERT}"
        ) from error
    resources.callback(source.close)
    if tiff and tiff.is_ome:
        source.um_per_px_xy = ome_um_per_px_xy(tiff.pages.first.description) or source.um_per_px_xy
    return source, tiff


def _check_file(path: Path) -> bytes:
    """Returns the file's first bytes."""
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            next(path.iterdir(), None)  # A folder that cannot be listed should say so.
            raise SlideError(f"{path}: is a folder. Name a slide file in it.")
        with path.open("rb") as file:
            signature = file.read(4)
    except FileNotFoundError as error:
        raise SlideError(f"{path}: there is no such file. Check its name and folder.") from error
    except OSError as error:
        raise SlideError(
            f"{path}: cannot be read ({error.strerror}). Check that you may read it."
        ) from error
    if suffix in UNSUPPORTED_FORMATS:
        raise SlideError(f"{path}: {UNSUPPORTED_FORMATS[suffix]} files cannot be read. {CONVERT}")
    # The .mrxs file itself is only a JPEG preview, which must not pass for the slide.
    if suffix == ".mrxs" and not (path.with_suffix("") / MIRAX_INDEX).is_file():
        raise SlideError(
            f"{path}: a MIRAX slide's image is in the folder {path.stem!r} beside it, which is "
            f"missing or has no {MIRAX_INDEX}. Copy that folder too."
        )
    if not signature:
        raise SlideError(f"{path}: the file is empty. {COPY_AGAIN}")
    return signature


def _open_tiff(path: Path, vendor: str | None, resources: ExitStack) -> TiffFile:
    truncated = SlideError(f"{path}: the file is cut short or damaged. {COPY_AGAIN}")
    try:
        tiff = resources.enter_context(TiffFile(path))
        first = tiff.pages.first
    except DAMAGE_ERRORS as error:
        raise truncated from error
    if vendor is None and first.is_tiled:  # OpenSlide takes every sound tiled TIFF.
        raise truncated
    pages = all_pages(tiff)
    if not all(_is_whole(page, tiff.filehandle.size) for page in pages):
        raise truncated
    if vendor in (None, "generic-tiff", "aperio"):
        if max(page.imagewidth * page.imagelength for page in pages) > (
            first.imagewidth * first.imagelength
        ):
            raise SlideError(
                f"{path}: its first image is not its largest, and may be a label or a preview. "
                f"{CONVERT}"
            )
        _check_brightfield(path, first)
    return tiff


def _is_whole(page: TiffPage, file_bytes: int) -> bool:
    counts = np.array(page.databytecounts, np.int64)
    ends = np.array(page.dataoffsets, np.int64) + counts
    # OpenSlide ends the whole process when it cannot allocate a tile.
    has_sound_tiles = not page.is_tiled or (
        max(page.tilewidth, page.tilelength) <= MAX_TILE_PX
        and len(counts) >= math.prod(page.chunked)
    )
    return has_sound_tiles and ends[counts > 0].max(initial=0) <= file_bytes


def _check_brightfield(path: Path, page: TiffPage) -> None:
    is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if not (is_colour and page.samplesperpixel in (3, 4) and page.bitspersample == 8):
        kind = "RGB" if is_colour else "separate"
        raise not_brightfield(path, f"{kind} channels of {page.bitspersample} bits")
