"""What a feature file may declare, checked before anything is allocated."""

from collections.abc import Sequence

MAX_PATCHES = 5_000_000
MAX_WIDTH = 16_384
MAX_VALUES = 2**31
MAX_COORD_PX = 2**24


class NotABag(ValueError):
    """A cause and its remedy; `files.py` adds the file's name."""


def bag_shape(shape: Sequence[int]) -> tuple[int, int]:
    """(N, D) from the shape that a file declares."""
    if len(shape) == 3 and shape[0] == 1:  # saved with a batch axis
        shape = shape[1:]
    if 0 in shape:
        raise NotABag("holds no patches. Check that the slide has tissue and extract it again.")
    if len(shape) == 1:
        raise NotABag("holds one vector for the whole slide. Give the file of patch features.")
    if len(shape) != 2 or min(shape) < 0:
        raise NotABag(f"holds an array of shape {tuple(shape)}. Save it as (patches, features).")
    n_patches, width = shape
    if n_patches > MAX_PATCHES or width > MAX_WIDTH or n_patches * width > MAX_VALUES:
        raise NotABag(
            f"declares {n_patches:,} patches of {width:,} features, past the limits of "
            f"{MAX_PATCHES:,} patches, {MAX_WIDTH:,} features and {MAX_VALUES:,} values. "
            "Extract it with larger patches."
        )
    return n_patches, width
