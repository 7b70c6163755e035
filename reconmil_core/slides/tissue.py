"""Where a slide's tissue is.

Thresholds are absolute, measured against the slide's own glass. One fitted to the histogram would
split an all-tissue slide in two, find tissue on an empty one, and take pen for the only tissue.
"""

import math
from dataclasses import dataclass

import numpy as np
import skimage  # loads its parts on first use
from numpy.typing import NDArray

from reconmil_core.slides.geometry import Box
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.source import Colour, Pixels

TISSUE_VERSION = 1  # Raise it with any change to which patches a slide gets.

FINEST_UM = 8.0
MAX_MASK_PIXELS = 2_000_000
USUAL_GLASS = (245, 245, 245)  # for a slide that shows none
# Damage counts as tissue, so that its patches are reported as unreadable and not passed over.
DAMAGE_COLOUR: Colour = (220, 140, 190)

# In shares of the light that glass lets through.
CLEAR_STAIN = 0.05  # tissue, however even
FAINT_STAIN = 0.012  # tissue, if it has texture
FAT_PINKNESS = 0.002
MIN_TEXTURE = 0.01
MAX_INK_TEXTURE = 0.05
GREY_ALLOWANCE = 0.18  # the tint that shadows and dust may have, for each unit of darkness
BLACK = 0.2

FAT_CELL_UM = 56
MIN_FAT_UM = 200
MIN_STROKE_UM = 250  # as the side of a square of the same area
INK_RIM_UM = 56  # a stroke's blurred rim has the colour of a stain
GAP_UM = 16  # cracks up to twice as wide are closed
MAX_HOLE_UM = 160  # fat cells and small lumens belong to the tissue
MIN_FRAGMENT_UM = 50

Mask = NDArray[np.bool_]
Plane = NDArray[np.floating]


@dataclass(frozen=True, kw_only=True, eq=False)
class TissueMask:
    is_tissue: Mask  # (rows, columns), stretched over the box
    box_px: Box


def find_tissue(slide: Slide) -> TissueMask:
    box, um_per_px = slide.bounds_px, slide.require_um_per_px()
    step_px = max(1, FINEST_UM / um_per_px, math.sqrt(box.width * box.height / MAX_MASK_PIXELS))
    # A slightly coarser level, if there is one, saves reading many times as many pixels.
    near = (it.downsample for it in slide.levels if step_px <= it.downsample <= 1.5 * step_px)
    step_px = min(near, default=step_px)
    size_xy = (max(1, round(box.width / step_px)), max(1, round(box.height / step_px)))
    rgb = slide.overview(box, size_xy, damage_colour=DAMAGE_COLOUR)
    return TissueMask(is_tissue=_segment(rgb, step_px * um_per_px, slide.background), box_px=box)


def _segment(rgb: Pixels, pixel_um: float, background: Colour) -> Mask:
    planes = np.ascontiguousarray(rgb.transpose(2, 0, 1))  # (3, rows, columns)
    texture = _local_range(planes[1]).astype(np.float32) / 255
    is_textured = texture > MIN_TEXTURE
    is_unscanned = (planes == np.array(background, np.uint8)[:, None, None]).all(axis=0)
    glass = _glass_colour(planes, ~is_textured, is_unscanned)
    light = (planes / glass[:, None, None]).clip(1e-3, 1)

    is_tissue = _is_stained(light, is_textured) | _is_fat(light, is_textured, pixel_um)
    is_ink = _is_ink(light, texture)
    is_stroke = is_ink & ~_is_small(is_ink, MIN_STROKE_UM / pixel_um)
    is_tissue &= ~(is_unscanned | is_ink | _grow(is_stroke, INK_RIM_UM / pixel_um))

    # Dust goes first: closing the gaps between its specks would make fragments of them.
    is_tissue &= ~_is_small(is_tissue, MIN_FRAGMENT_UM / pixel_um)
    is_tissue = _shrink(_grow(is_tissue, GAP_UM / pixel_um), GAP_UM / pixel_um)
    is_tissue |= _is_small(~is_tissue, MAX_HOLE_UM / pixel_um)
    return is_tissue & ~is_unscanned


def _glass_colour(planes: NDArray[np.uint8], is_even: Mask, is_unscanned: Mask) -> Plane:
    """The colour of what is bright, even and nearly grey."""
    darkest = planes.min(axis=0)
    is_blank = is_even & (darkest >= 170) & (planes.max(axis=0) - darkest <= 24)
    # Pure white is usually padding, unless the scanner makes its glass that white.
    for is_glass in (is_blank & ~is_unscanned & (darkest < 254), is_blank):
        if is_glass.mean() >= 0.02:
            samples = planes.reshape(3, -1)[:, np.flatnonzero(is_glass)[::7]]
            return np.median(samples, axis=1).astype(np.float32)
    return np.array(USUAL_GLASS, np.float32)


def _is_stained(light: Plane, is_textured: Mask) -> Mask:
    brightest, darkest = light.max(axis=0), light.min(axis=0)
    saturation = 1 - darkest / brightest
    stain = saturation - GREY_ALLOWANCE * (1 - darkest)
    return (stain > CLEAR_STAIN) | ((stain > FAINT_STAIN) & is_textured)


def _is_fat(light: Plane, is_textured: Mask, pixel_um: float) -> Mask:
    """A web of membranes, too thin to colour any one pixel but pink on average."""
    red, green, blue = light
    is_web = is_textured & (green > 0.85)
    pinkness, web_share = (
        skimage.filters.gaussian(plane, max(1, FAT_CELL_UM / pixel_um), truncate=2)
        for plane in (((red + blue) / 2 - green) * is_web, is_web.astype(np.float32))
    )
    is_fat = (web_share > 0.5) & (pinkness > FAT_PINKNESS)
    # Specks, and the edges of other things, pass that test too, but only narrowly.
    return _grow(_shrink(is_fat, MIN_FAT_UM / 2 / pixel_um), MIN_FAT_UM / 2 / pixel_um)


def _is_ink(light: Plane, texture: Plane) -> Mask:
    """Pen, and black borders."""
    red, green, blue = light
    # Haematoxylin, eosin and DAB never let through much more green than red.
    is_green_or_cyan = green > 1.15 * red + 0.03
    is_blue = (blue > 1.8 * np.maximum(red, green)) & (green > 0.9 * red)
    # Blood has red ink's colour, but not its evenness.
    is_red = (red > 1.7 * green) & (blue < 1.5 * green) & (red > 0.6)
    is_red_ink = _pieces_mostly(is_red, texture < MAX_INK_TEXTURE)
    return is_green_or_cyan | is_blue | is_red_ink | (light.max(axis=0) < BLACK)


def _local_range(plane: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Brightest less darkest among each pixel and its four neighbours."""
    padded = np.pad(plane, 1, mode="edge")
    near = [plane, padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
    return np.max(near, axis=0) - np.min(near, axis=0)


def _grow(mask: Mask, radius: float) -> Mask:
    if not mask.any():
        return mask
    side = 2 * max(1, round(radius)) + 1
    return skimage.morphology.dilation(mask, skimage.morphology.footprint_rectangle((side, side)))


def _shrink(mask: Mask, radius: float) -> Mask:
    return ~_grow(~mask, radius)


def _is_small(mask: Mask, side: float) -> Mask:
    """The connected pieces with less area than a square of that side, or of only two pixels."""
    pieces = skimage.measure.label(mask)
    return mask & (np.bincount(pieces.ravel()) < max(3, side**2)).take(pieces)


def _pieces_mostly(mask: Mask, within: Mask) -> Mask:
    """The connected pieces of `mask` that lie more than half `within`."""
    if not (mask & within).any():
        return np.zeros_like(mask)
    pieces = skimage.measure.label(mask)
    areas = np.bincount(pieces.ravel())
    return mask & (2 * np.bincount(pieces[within], minlength=len(areas)) > areas).take(pieces)
