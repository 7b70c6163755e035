"""One open slide, with the layers that lie on it."""

from collections.abc import Callable
from pathlib import Path

from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils.notifications import show_warning

from napari_reconmil.map_layers import MapLayers
from napari_reconmil.placement import placement
from napari_reconmil.pyramid import Pyramid, PyramidLevel
from napari_reconmil.reader import LayerData
from napari_reconmil.region_layer import RegionLayer
from reconmil_core.base.errors import UsageError
from reconmil_core.maps.prediction import Prediction


def slide_layer_data(pyramid: Pyramid) -> LayerData:
    options = {
        "name": pyramid.slide.slide_id,
        "rgb": True,
        "multiscale": True,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        **placement(pyramid.box_px[:2], 1, pyramid.slide.um_per_px),
    }
    return pyramid.levels, options, "image"


def pyramid_of(layer: Layer) -> Pyramid | None:
    is_pyramid = isinstance(layer, Image) and layer.multiscale
    return layer.data[0].pyramid if is_pyramid and isinstance(layer.data[0], PyramidLevel) else None


class SlideView:
    def __init__(
        self, viewer: ViewerModel, layer: Image, pyramid: Pyramid, regions: RegionLayer
    ) -> None:
        self._viewer, self.layer, self.pyramid, self.regions = viewer, layer, pyramid, regions
        self.slide = pyramid.slide
        self.given_um_per_px: float | None = None  # by the user, as the file has none
        # These two belong to the chosen model, and go when another is chosen.
        self.members: tuple[int, ...] | None = None  # the folds to use; None is all of them
        self.source: Path | None = None  # a feature file that stands in for the slide in jobs
        # Other features' layers: hidden with the slide, in its units, and removed with it.
        self.companions: list[Layer] = []
        self._hidden_companions: list[Layer] = []
        self.maps: MapLayers | None = None
        self.chosen_map: str | None = None  # to show when this slide is the current one
        self._is_drawn_whole = pyramid.is_complete
        self._has_told_of_damage = False
        regions.place(self.um_per_px)

    @property
    def um_per_px(self) -> float | None:
        return self.slide.um_per_px or self.given_um_per_px

    @property
    def layers(self) -> list[Layer]:
        maps = [] if self.maps is None else self.maps.layers.values()
        ours = [self.layer, *maps, *self.companions, self.regions.layer]
        return [layer for layer in ours if layer is not None and layer in self._viewer.layers]

    def slide_mpp(self) -> float | None:
        """What a job must be told of this slide's pixel size."""
        if self.um_per_px is None:
            raise UsageError("This slide has no pixel size. Give it above, and try again.")
        return self.given_um_per_px

    def rescale(self, um_per_px: float) -> None:
        self.given_um_per_px = um_per_px
        for key, value in placement(self.pyramid.box_px[:2], 1, self.um_per_px).items():
            setattr(self.layer, key, value)
        self.regions.place(self.um_per_px)

    def set_prediction(self, prediction: Prediction, on_change: Callable[[], None]) -> None:
        self.clear_prediction()
        self.maps = MapLayers(self._viewer, prediction, on_change)

    def clear_prediction(self) -> None:
        maps, self.maps = self.maps, None
        if maps is not None:
            maps.remove()

    def show(self) -> None:
        self.layer.visible = True
        if self.regions.layer is not None:
            self.regions.layer.visible = True
        if self.maps is not None:
            self.maps.show(self.chosen_map)
        hidden, self._hidden_companions = self._hidden_companions, []
        for layer in hidden:
            layer.visible = True

    def hide(self) -> None:
        self._hidden_companions += [layer for layer in self.companions if layer.visible]
        for layer in self.layers:
            if layer.visible:
                layer.visible = False

    def close(self) -> None:
        """Drawn regions stay, hidden: they are the user's unsaved work."""
        self.clear_prediction()
        self.hide()
        companions, self.companions, self._hidden_companions = self.companions, [], []
        for layer in companions:
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def fit_camera(self) -> None:
        """napari's own reset would make room for the hidden slides too."""
        low, high = self.layer.extent.world
        camera = self._viewer.scene.camera
        camera.center = tuple((low + high) / 2)
        camera.zoom = 0.95 * min(self._viewer.canvas.size / (high - low))

    def follow_pyramid(self) -> None:
        """Redraw an overview that is filling in, and tell once of damaged tiles."""
        if not self._is_drawn_whole:
            self._is_drawn_whole = self.pyramid.is_complete
            self.layer.refresh()
        if self.pyramid.damage is not None and not self._has_told_of_damage:
            self._has_told_of_damage = True
            show_warning(f"{self.pyramid.damage} What cannot be read is shown in grey.")
