"""The slides in one viewer, kept in step with napari's list of layers.

All slides lie at the world's origin, so only the current one and its own layers are visible.
"""

from functools import partial
from pathlib import Path

from napari import Viewer
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from napari_reconmil.placement import units_of
from napari_reconmil.pyramid import Pyramid
from napari_reconmil.region_layer import RegionLayer
from napari_reconmil.slide_view import SlideView, pyramid_of, slide_layer_data
from napari_reconmil.timers import timer
from reconmil_core.maps.prediction import Prediction

REFRESH_MS = 500
ZOOM_REST_MS = 150


class OpenSlides(QObject):
    current_changed = Signal()  # or its pixel size did
    map_changed = Signal()  # the current slide's prediction, the map that is seen, or its colours
    regions_changed = Signal()
    invalidated = Signal(object)  # a view whose results, even those still to come, are void

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self.views: list[SlideView] = []
        self.current: SlideView | None = None
        self._drawings: dict[Path, RegionLayer] = {}  # they outlive their slide's layer
        self._is_switching = False

        # napari may be part way through a list of layers when it tells of one, so act after it.
        self._sync_soon = timer(self, self._sync, 0, once=True)
        self._fit_soon = timer(self, self._fit_outlines, ZOOM_REST_MS, once=True)
        self._refresher = timer(self, self._refresh, REFRESH_MS, once=False)
        self._refresher.start()
        self._connections = [
            (viewer.layers.events.inserted, self._on_layers),
            (viewer.layers.events.removed, self._on_layers),
            (viewer.layers.selection.events.active, self._on_regions),
            (viewer.scene.camera.events.zoom, self._on_zoom),
        ]
        for event, callback in self._connections:
            event.connect(callback)
        self._sync()

    @property
    def prediction(self) -> Prediction | None:
        view = self.current
        return None if view is None or view.maps is None else view.maps.prediction

    def add(self, pyramid: Pyramid) -> SlideView:
        """It becomes the current slide."""
        levels, options, _ = slide_layer_data(pyramid)
        layer = self._viewer.add_image(levels, **options)
        self._sync()
        return next(view for view in self.views if view.layer is layer)

    def remove(self, view: SlideView) -> None:
        if view.layer in self._viewer.layers:
            self._viewer.layers.remove(view.layer)
        self._sync()

    def make_current(self, view: SlideView | None) -> None:
        if self.current is not None and self.current.maps is not None:
            self.current.chosen_map = self.current.maps.shown
        self.current = view
        self._hide_others()
        if view is not None:
            view.show()
            self._viewer.layers.selection.active = view.layer
            self._viewer.canvas.overlays.scale_bar.visible = True
            view.fit_camera()
        self.current_changed.emit()
        self.map_changed.emit()
        self.regions_changed.emit()

    def give_um_per_px(self, um_per_px: float) -> None:
        """For a current slide that has no pixel size of its own."""
        if (view := self.current) is not None and um_per_px != view.um_per_px:
            self.invalidate(view)
            view.rescale(um_per_px)
            self.make_current(view)

    def invalidate(self, view: SlideView) -> None:
        self.invalidated.emit(view)
        view.clear_prediction()
        self.map_changed.emit()

    def paint(self, view: SlideView, prediction: Prediction, first_map: str) -> None:
        """The maps of a slide that is no longer the current one wait, hidden, until it is."""
        if view.layer not in self._viewer.layers:
            return
        view.set_prediction(prediction, partial(self._on_map, view))
        view.chosen_map = first_map
        if view is self.current:
            self.show_map(first_map)
        elif self.current is not None:
            self._use_units(self.current)

    def show_map(self, name: str | None) -> None:
        if (view := self.current) is not None and view.maps is not None:
            view.maps.show(name)
            view.regions.raise_to_top()

    def close(self) -> None:
        self.blockSignals(True)
        for event, callback in self._connections:
            event.disconnect(callback)
        for pending in (self._sync_soon, self._fit_soon, self._refresher):
            pending.stop()
        for view in self.views:
            view.pyramid.close()
        self.views, self.current = [], None

    def _sync(self) -> None:
        gone = [view for view in self.views if view.layer not in self._viewer.layers]
        known = {view.layer for view in self.views}
        added = [
            self._adopt(layer, pyramid)
            for layer in self._viewer.layers
            if layer not in known and (pyramid := pyramid_of(layer)) is not None
        ]
        self.views = [view for view in self.views if view not in gone] + added
        for view in gone:
            self.invalidate(view)
            view.close()
            if all(other.pyramid is not view.pyramid for other in self.views):
                view.pyramid.close()
        if added or self.current in gone:
            self.make_current(self.views[-1] if self.views else None)
        elif gone:
            self.current_changed.emit()
        self._hide_others()  # one of them may have gained a companion
        self.map_changed.emit()
        self.regions_changed.emit()

    def _adopt(self, layer: Image, pyramid: Pyramid) -> SlideView:
        fresh = RegionLayer(self._viewer, self._on_regions)
        regions = self._drawings.setdefault(pyramid.slide.path, fresh)
        view = SlideView(self._viewer, layer, pyramid, regions)
        layer.events.visible.connect(lambda: self._follow_eye(view))
        return view

    def _hide_others(self) -> None:
        self._is_switching = True
        try:
            for view in self.views:
                if view is not self.current:
                    view.hide()
            if self.current is not None:
                self._use_units(self.current)
        finally:
            self._is_switching = False

    def _use_units(self, current: SlideView) -> None:
        """One hidden layer in other units would take the units off the scale bar."""
        drawn = [regions.layer for regions in self._drawings.values() if regions.layer is not None]
        for layer in [*drawn, *(layer for view in self.views for layer in view.layers)]:
            layer.units = units_of(current.um_per_px)

    def _follow_eye(self, view: SlideView) -> None:
        """Opening the eye of another slide's layer goes to that slide."""
        is_other = view in self.views and view is not self.current
        if is_other and view.layer.visible and not self._is_switching:
            self.make_current(view)

    def _on_map(self, view: SlideView) -> None:
        if view is self.current:
            self.map_changed.emit()
        elif not self._is_switching and view.maps is not None and view.maps.shown is not None:
            view.chosen_map = view.maps.shown
            self.make_current(view)

    def _on_layers(self) -> None:
        self._sync_soon.start()

    def _on_regions(self) -> None:
        self.regions_changed.emit()

    def _on_zoom(self) -> None:
        self._fit_soon.start()

    def _fit_outlines(self) -> None:
        if self.current is not None:
            self.current.regions.fit_outlines()

    def _refresh(self) -> None:
        if self.current is not None:
            self.current.follow_pyramid()
