"""Named regions that the user draws on one slide, as a Shapes layer."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import shapely
from napari.components import ViewerModel
from napari.layers import Shapes
from numpy.typing import NDArray

from napari_reconmil.placement import placement
from reconmil_core.slides.annotations import UNCLASSIFIED, Region
from reconmil_core.slides.geometry import xy_px_from_world

OUTLINE_SCREEN_PX = 2.5
ELLIPSE_VERTICES = 64


class RegionLayer:
    def __init__(self, viewer: ViewerModel, on_change: Callable[[], None]) -> None:
        self._viewer, self._on_change = viewer, on_change
        self._um_per_px: float | None = None
        self.layer: Shapes | None = None

    @property
    def present(self) -> Shapes | None:
        return self.layer if self.layer is not None and self.layer in self._viewer.layers else None

    @property
    def drawing(self) -> str | None:
        """The name that the next outline will get, while the mouse draws."""
        layer = self.present
        if layer is None or self._viewer.layers.selection.active is not layer:
            return None
        return str(layer.feature_defaults["name"][0]) if layer.mode.startswith("add_") else None

    def place(self, um_per_px: float | None) -> None:
        self._um_per_px = um_per_px
        if self.layer is not None:
            for key, value in placement((0, 0), 1, um_per_px).items():
                setattr(self.layer, key, value)

    def draw(self, name: str, colour: str) -> None:
        """From now on, dragging the mouse outlines a region of this name."""
        layer = self.present if self.present is not None else self._add()
        layer.visible = True
        layer.selected_data = set()  # or they would take the new name and colour
        layer.feature_defaults = {"name": name}
        layer.current_edge_color = colour
        self.raise_to_top()
        self._viewer.layers.selection.active = layer
        layer.mode = "add_polygon_lasso"
        self.fit_outlines()
        self._on_change()

    def stop_drawing(self) -> None:
        if (layer := self.present) is not None:
            layer.mode = "pan_zoom"
            layer.selected_data = set()

    def undo(self) -> None:
        if (layer := self.present) is not None and layer.nshapes:
            layer.selected_data = {layer.nshapes - 1}
            layer.remove_selected()

    def raise_to_top(self) -> None:
        if (layer := self.present) is not None:
            self._viewer.layers.move(self._viewer.layers.index(layer), len(self._viewer.layers))

    def fit_outlines(self) -> None:
        """napari measures outlines on the slide, where one width suits only one zoom."""
        if (layer := self.present) is not None:
            width = OUTLINE_SCREEN_PX / (self._viewer.scene.camera.zoom * layer.scale[0])
            layer.current_edge_width = width
            if layer.nshapes:
                layer.edge_width = width

    def counts(self) -> Counter[str]:
        return Counter(self._names())

    def regions(self) -> list[Region]:
        """In level-0 pixels. An open path is closed; a straight line encloses nothing."""
        if (layer := self.present) is None:
            return []
        regions = []
        for name, kind, vertices in zip(self._names(), layer.shape_type, layer.data, strict=True):
            outline = _ellipse(vertices) if kind == "ellipse" else vertices
            if len(outline) >= 3:
                yx_um = [layer.data_to_world(vertex) for vertex in outline]
                xy_px = xy_px_from_world(yx_um, self._um_per_px or 1.0)
                regions.append(Region(name, shapely.Polygon(xy_px)))
        return regions

    def _names(self) -> list[str]:
        if (layer := self.present) is None:
            return []
        return [name if isinstance(name, str) else UNCLASSIFIED for name in layer.features["name"]]

    def _add(self) -> Shapes:
        self.layer = layer = Shapes(
            name="Regions",
            ndim=2,
            features={"name": np.empty(0, object)},
            face_color="transparent",
            opacity=1,
            **placement((0, 0), 1, self._um_per_px),
        )
        self._viewer.add_layer(layer)
        for event in (layer.events.data, layer.events.features, layer.events.mode):
            event.connect(lambda: self._on_change())
        return layer


def _ellipse(corners: NDArray) -> NDArray:
    """napari keeps an ellipse as the corners of its box, which may be turned."""
    turn = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)[:, None]
    along, across = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return corners.mean(axis=0) + along * np.cos(turn) + across * np.sin(turn)
