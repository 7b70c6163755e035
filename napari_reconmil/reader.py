"""napari's reader. It is asked about every TIFF, so it imports little until it has to read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    if not isinstance(path, str):  # slides do not stack
        return None
    from reconmil_core.slides.discovery import SLIDE_SUFFIXES, find_slides

    if Path(path).is_dir():
        is_slide = any(Path(path).glob("*.[dD][cC][mM]")) and len(find_slides([Path(path)])) == 1
    else:
        is_slide = path.lower().endswith(SLIDE_SUFFIXES)
    return read_slide if is_slide else None


def read_slide(path: str | Path) -> list[LayerData]:
    import napari

    from napari_reconmil.pyramid import open_pyramid
    from napari_reconmil.session import Session
    from napari_reconmil.slide_view import slide_layer_data

    layer_data = slide_layer_data(open_pyramid(Path(path)))
    if (viewer := napari.current_viewer()) is not None:
        Session.of(viewer)  # it takes charge of the layer when napari adds it
    return [layer_data]
