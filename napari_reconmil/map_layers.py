"""One slide's heatmaps as layers, of which one is seen at a time."""

from collections.abc import Callable, Iterable

from napari.components import ViewerModel
from napari.layers import Image
from napari.utils import Colormap

from napari_reconmil.placement import placement
from reconmil_core.maps.prediction import Prediction
from reconmil_core.maps.scales import style_of

ALWAYS_ADDED = ("gate", "attention")  # the others get a layer when they are first shown


def in_reading_order(names: Iterable[str]) -> list[str]:
    ranks = {"attention": 0, "gate": 1, "score": 2, "evidence": 3}
    return sorted(names, key=lambda name: ranks.get(name.partition("/")[0], len(ranks)))


class MapLayers:
    def __init__(
        self, viewer: ViewerModel, prediction: Prediction, on_change: Callable[[], None]
    ) -> None:
        self.prediction = prediction
        self.layers: dict[str, Image] = {}
        self._viewer, self._on_change = viewer, on_change
        self._is_switching = False
        for name in ALWAYS_ADDED:
            if name in prediction.maps:
                self._add(name)

    @property
    def names(self) -> list[str]:
        return in_reading_order(self.prediction.maps)

    @property
    def shown(self) -> str | None:
        return next((name for name, layer in self._present().items() if layer.visible), None)

    def show(self, name: str | None) -> None:
        """None shows the bare tissue. A layer that the user deleted comes back."""
        self._is_switching = True
        try:
            if name is not None and name not in self._present():
                self._add(name)
            for other, layer in self._present().items():
                if layer.visible != (other == name):
                    layer.visible = other == name
        finally:
            self._is_switching = False
        self._on_change()

    def remove(self) -> None:
        for layer in self._present().values():
            self._viewer.layers.remove(layer)
        self.layers.clear()

    def _present(self) -> dict[str, Image]:
        return {name: layer for name, layer in self.layers.items() if layer in self._viewer.layers}

    def _add(self, name: str) -> None:
        grid, style = self.prediction.grid, style_of(name)
        assert grid is not None  # a slide's patches always have places
        low, high = self.prediction.limits[name]
        layer = Image(
            grid.raster(self.prediction.shown(name)),
            name=style.title,
            colormap=Colormap(style.colours, name=f"ReconMIL {name.partition('/')[0]}"),
            contrast_limits=(low, high) if low < high else (low - 1e-3, low + 1e-3),
            rgb=False,
            multiscale=False,
            visible=False,
            **placement(grid.extent_px[:2], grid.cell_px, grid.um_per_px),
        )
        self.layers[name] = layer
        selected = self._viewer.layers.selection.active
        self._viewer.add_layer(layer)
        self._viewer.layers.selection.active = selected  # the user may be drawing
        # On a black canvas, the see-through end of a scale would read as black.
        layer.colorbar.update({"visible": True, "box_color": "#f4eef2", "color": "black"})
        layer.events.visible.connect(lambda: self._follow_eye(name))
        layer.events.colormap.connect(lambda: self._on_change())
        layer.events.contrast_limits.connect(lambda: self._on_change())

    def _follow_eye(self, name: str) -> None:
        """The eye in napari's layer list switches maps too."""
        if not self._is_switching and name in self.layers:
            self.show(name if self.layers[name].visible else self.shown)
