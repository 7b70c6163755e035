"""Feature files: write ours; find, describe and read ours, CLAM's, TRIDENT's and STAMP's."""

import os
import pickle
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import msgspec
import numpy as np
from numpy.typing import NDArray

from reconmil_core.bags import coords
from reconmil_core.bags.bag import FeatureBag
from reconmil_core.bags.coords import own_dataset, read_grid, text_attribute, write_grid
from reconmil_core.bags.limits import NotABag, bag_shape
from reconmil_core.bags.pt import open_pt
from reconmil_core.base.errors import FeatureFileError
from reconmil_core.base.files import atomic_path, cache_folder
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.slides.geometry import PatchGrid

__all__ = [
    "BAG_SUFFIXES",
    "BagInfo",
    "describe_bag",
    "find_bags",
    "read_bag",
    "read_grid",
    "write_bag",
    "write_grid",
]

FORMAT_VERSION = 1
BAG_SUFFIXES = (".h5", ".pt")

# What h5py, zipfile and pickle raise on a damaged file.
_DAMAGE = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    OverflowError,
    MemoryError,
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
)


@dataclass(frozen=True)
class BagInfo:
    n_patches: int
    width: int
    has_coords: bool
    recipe: EncoderRecipe | None = None
    foreign_encoder: str | None = None
    side_um: float | None = None  # nominal in TRIDENT's files
    is_level0: bool = True  # False where the coordinates are in µm


def write_bag(path: Path, bag: FeatureBag) -> None:
    with atomic_path(path) as partial, h5py.File(partial, "w") as file:
        features = file.create_dataset("features", data=bag.features)
        features.attrs.update(name=path.stem, crc32=_checksum(bag.features))
        if encoder := bag.recipe.name if bag.recipe else bag.foreign_encoder:
            features.attrs["encoder"] = encoder
        if bag.grid is not None:
            write_grid(file, bag.grid)
            file["coords"].attrs["name"] = path.stem
        file.attrs.update(reconmil_format=FORMAT_VERSION, n_unreadable=bag.n_unreadable)
        if bag.recipe is not None:
            file.attrs["recipe"] = msgspec.json.encode(_recipe_to_store(bag.recipe, path)).decode()
        if bag.precision is not None:
            file.attrs["precision"] = bag.precision


def describe_bag(path: Path) -> BagInfo:
    """What the headers say. Only `read_bag` finds NaN and duplicate coordinates."""
    with _blaming(path):
        if _is_pt(path):
            with open_pt(path) as array:
                info = BagInfo(*array.shape, has_coords=False)
            with _companion(path, info.n_patches) as file:
                if file is None:
                    return info
                return replace(info, has_coords=True, side_um=coords.side_um(file))
        with h5py.File(path, "r") as file:
            return _describe_h5(file, _features_dataset(file))


def read_bag(path: Path) -> FeatureBag:
    with _blaming(path):
        bag = (_read_pt(path) if _is_pt(path) else _read_h5(path)).in_canonical_order()
        if not _all_finite(bag.features):
            n_bad = (~np.isfinite(bag.features)).any(axis=1).sum()
            raise NotABag(
                f"{n_bad:,} of {len(bag):,} patches have NaN or infinite features. "
                "Extract them again, in float32 if half precision overflowed."
            )
        if bag.grid is not None:
            _refuse_duplicates(bag.grid)
        return bag


def find_bags(paths: Iterable[Path]) -> list[Path]:
    """The feature files among `paths` and in the folders below them, each once."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            found += sorted(_bags_below(path))
        elif path.suffix.lower() in BAG_SUFFIXES:
            found.append(path)
    unique = dict.fromkeys(found)
    return [p for p in unique if not (_is_pt(p) and any(twin in unique for twin in _twins(p)))]


def _recipe_to_store(recipe: EncoderRecipe, path: Path) -> EncoderRecipe:
    """A file that may be shared names a local encoder by its weights, not by the user's folder."""
    folder = Path(recipe.source)
    if recipe.weights_sha256 and folder.is_absolute() and not path.is_relative_to(cache_folder()):
        return replace(recipe, source=folder.name)
    return recipe


def _bags_below(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [
            name for name in subfolders if not name.startswith((".", "slide_features_"))
        ]
        for name in names:
            lower = name.lower()
            if lower.endswith(BAG_SUFFIXES) and lower[0] != "." and not lower.endswith(".maps.h5"):
                path = Path(folder, name)
                if not _holds_only_coords(path):
                    yield path


def _holds_only_coords(path: Path) -> bool:
    if path.parent.name == "patches" or path.stem.endswith("_patches"):
        with suppress(OSError), h5py.File(path, "r") as file:
            return "coords" in file and "features" not in file and "feats" not in file
    return False


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except NotABag as error:
        raise FeatureFileError(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise FeatureFileError(f"{path}: there is no such file. Check the path.") from error
    except _DAMAGE as error:
        raise FeatureFileError(
            f"{path}: is damaged or not a feature file ({error}). Copy or extract it again."
        ) from error


def _is_pt(path: Path) -> bool:
    return path.suffix.lower() == ".pt"


def _twins(path: Path) -> list[Path]:
    return [path.with_suffix(".h5"), path.parent.parent / "h5_files" / f"{path.stem}.h5"]


@contextmanager
def _companion(path: Path, n_patches: int) -> Iterator[h5py.File | None]:
    """The peer's other file for this slide that places as many patches, if there is one."""
    path = path.absolute()
    patches = path.parent.parent / "patches"
    candidates = [patches / f"{path.stem}.h5", patches / f"{path.stem}_patches.h5"]
    for candidate in _twins(path) + candidates if _is_pt(path) else candidates:
        if candidate != path and candidate.is_file():
            with _blaming(candidate), h5py.File(candidate, "r") as file:
                dataset = own_dataset(file, "coords")
                if dataset is not None and dataset.shape == (n_patches, 2):
                    yield file
                    return
    yield None


def _features_dataset(file: h5py.File) -> h5py.Dataset:
    if (version := file.attrs.get("reconmil_format", 0)) > FORMAT_VERSION:
        raise NotABag(
            f"has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade napari-reconmil."
        )
    if text_attribute(file, "feat_type") in ("slide", "patient"):
        raise NotABag("holds one vector for the whole slide. Give the file of patch features.")
    for name in ("features", "feats"):
        if (dataset := own_dataset(file, name)) is not None:
            return dataset
    raise NotABag("has no dataset called 'features' or 'feats'. Give a file of patch features.")


def _describe_h5(file: h5py.File, features: h5py.Dataset) -> BagInfo:
    n_patches, width = bag_shape(features.shape)
    placed = own_dataset(file, "coords")
    if placed is not None and placed.shape[:1] != (n_patches,):
        raise NotABag(
            f"has {n_patches:,} rows of features but coordinates of shape {placed.shape}. "
            "Give a file with one row of features for each patch."
        )
    has_coords = placed is not None
    if "reconmil_format" in file.attrs and (text := text_attribute(file, "recipe")):
        recipe = msgspec.json.decode(text, type=EncoderRecipe)
        return BagInfo(n_patches, width, has_coords, recipe, None, recipe.side_um)
    encoder = text_attribute(features, "encoder") or text_attribute(file, "extractor")
    return BagInfo(
        n_patches, width, has_coords, None, encoder, coords.side_um(file), coords.is_level0(file)
    )


def _read_h5(path: Path) -> FeatureBag:
    with h5py.File(path, "r") as file:
        dataset = _features_dataset(file)
        info = _describe_h5(file, dataset)
        grid = read_grid(file)
        if grid is not None and grid.is_level0 and not coords.stated_side_px(file["coords"]):
            grid = _with_clam_side(path, grid)
        features = dataset[()]
        if "crc32" in dataset.attrs and dataset.attrs["crc32"] != _checksum(features):
            raise NotABag("its features have changed since they were written. Extract them again.")
        return FeatureBag(
            features=_as_float(features.reshape(info.n_patches, info.width)),
            grid=grid,
            recipe=info.recipe,
            precision=text_attribute(file, "precision"),
            foreign_encoder=info.foreign_encoder,
            n_unreadable=int(file.attrs.get("n_unreadable", 0)),
        )


def _read_pt(path: Path) -> FeatureBag:
    with open_pt(path) as array:
        features = _as_float(array.read())
    with _companion(path, len(features)) as file:
        grid = None if file is None else read_grid(file)
    return FeatureBag(
        features=features, grid=grid and _with_clam_side(path.with_suffix(".h5"), grid)
    )


def _with_clam_side(path: Path, grid: PatchGrid) -> PatchGrid:
    """CLAM states the side only in its patches file."""
    with _companion(path, len(grid)) as file:
        side_px = None if file is None else coords.stated_side_px(file["coords"])
    return replace(grid, side_px=side_px or grid.side_px)


def _checksum(features: NDArray) -> int:
    return zlib.crc32(np.ascontiguousarray(features).data)


def _as_float(features: NDArray) -> NDArray[np.floating]:
    is_half = features.dtype.kind == "f" and features.dtype.itemsize == 2
    with np.errstate(over="ignore"):  # refused later, as infinite
        return np.ascontiguousarray(features, np.float16 if is_half else np.float32)


def _all_finite(features: NDArray[np.floating]) -> bool:
    if features.dtype == np.float16:
        # NumPy's float16 arithmetic is slow; NaN and infinity are the largest bit patterns.
        bits = features.view(np.uint16)
        return bool(bits.view(np.int16).max() < 0x7C00 and bits.max() < 0xFC00)
    return bool(np.isfinite(features).all())


def _refuse_duplicates(sorted_grid: PatchGrid) -> None:
    repeats = np.flatnonzero(~np.diff(sorted_grid.coords_xy_px, axis=0).any(axis=1))
    if len(repeats):
        x, y = sorted_grid.coords_xy_px[repeats[0]]
        raise NotABag(
            f"{len(repeats):,} patches repeat another's coordinates, the first at x={x}, y={y}. "
            "The file may have been written twice or may join slides: extract it again."
        )
