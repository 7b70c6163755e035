"""napari's reader. It is asked about every TIFF, so it imports little until it has to read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconmil_core.base.errors import UsageError

if TYPE_CHECKING:
    from napari_reconmil.dropping import Drops
    from reconmil_core.review.kinds import Kind

LayerData = tuple[Any, dict[str, Any], str]


def get_reader(path: str | list[str]) -> Callable[[str], list] | None:
    if not isinstance(path, str):  # slides do not stack
        return None
    from reconmil_core.review.kinds import kind_of

    if (kind := kind_of(Path(path))) is None:
        return None
    return read_slide if kind == "slide" else partial(_open_in_viewer, kind=kind)


def read_slide(path: str | Path) -> list[LayerData]:
    from napari_reconmil.pyramid import open_pyramid
    from napari_reconmil.slide_view import slide_layer_data

    layer_data = slide_layer_data(open_pyramid(Path(path)))
    _current_drops()  # the session takes charge of the layer when napari adds it
    return [layer_data]


def _open_in_viewer(path: str, *, kind: "Kind") -> list[tuple[None]]:
    if (drops := _current_drops()) is None:
        raise UsageError(f"{path}: opens only in a viewer. Start one with `reconmil view`.")
    drops.open(Path(path), kind)
    return [(None,)]  # napari's sign that it has no layer to add


def _current_drops() -> "Drops | None":
    import napari

    from napari_reconmil.dropping import Drops
    from napari_reconmil.session import Session

    viewer = napari.current_viewer()
    return None if viewer is None else Drops.of(Session.of(viewer))
