"""Which files are slides, and what they are called."""

from collections.abc import Iterable
from pathlib import Path

SLIDE_SUFFIXES = (
    ".ome.tiff", ".ome.tif", ".svs", ".ndpi", ".mrxs", ".scn", ".dcm", ".bif", ".vms", ".vmu",
    ".svslide", ".tiff", ".tif",
)  # fmt: skip


def strip_known_extension(name: str) -> str:
    for suffix in (*SLIDE_SUFFIXES, ".h5", ".pt"):
        if name.lower().endswith(suffix) and len(name) > len(suffix):
            return name[: -len(suffix)]
    return name


def slide_id(path: Path) -> str:
    return strip_known_extension(Path(path).name)


def slide_files(path: Path) -> list[Path]:
    return [path]


def find_slides(paths: Iterable[Path]) -> list[Path]:
    found = set()
    for path in map(Path, paths):
        if path.is_dir():
            found |= {p for p in path.rglob("[!.]*") if p.name.lower().endswith(SLIDE_SUFFIXES)}
        else:
            found.add(path)
    return sorted(found)
