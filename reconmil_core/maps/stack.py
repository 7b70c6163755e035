"""All the maps that one slide has so far: a model's, finer ones, and those that need no model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from reconmil_core.base.errors import UsageError
from reconmil_core.maps.hotspots import Hotspot
from reconmil_core.maps.likeness import Likeness
from reconmil_core.maps.prediction import Prediction, kind_of
from reconmil_core.maps.regions import Outlines, outline
from reconmil_core.maps.scales import neutral_value, style_of
from reconmil_core.maps.view import MapView
from reconmil_core.slides.geometry import Box, PatchGrid

MODEL_KINDS = ("attention", "gate", "score", "evidence", "unfamiliar", "disagreement")
LIKENESS_KINDS = ("clusters", "similar")
KINDS = MODEL_KINDS + LIKENESS_KINDS
MAX_OUTLINES = 200


@dataclass(frozen=True, eq=False)
class Picture:
    grid: PatchGrid  # it places the cells
    cells: NDArray[np.float32]  # in shown units; NaN where nothing is drawn


class MapStack:
    """A `threshold` is a share of the way from a scale's transparent point to its end."""

    def __init__(self) -> None:
        self.revision = 0  # it rises whenever any map changes
        self.prediction: Prediction | None = None  # never a preview
        self.has_final_likeness = False
        self._model: MapView | None = None
        self._finer: list[MapView] = []
        self._likeness: Likeness | None = None
        self._alike: MapView | None = None
        self._chosen_xy_px: tuple[float, float] | None = None

    @property
    def names(self) -> list[str]:
        """In reading order. A newer release's file may hold kinds that this one cannot explain."""
        views = [view for view in (self._model, self._alike) if view is not None]
        names = [name for view in views for name in view.prediction.maps]
        return in_reading_order([name for name in names if kind_of(name) in KINDS])

    @property
    def has_preview(self) -> bool:
        """Of the model's maps."""
        return self._model is not None and self.prediction is None

    @property
    def chosen_box_px(self) -> Box | None:
        """The patch that "similar" compares with."""
        if self._alike is None or (patch := self._chosen_patch()) is None:
            return None
        return self._alike.grid.take(np.array([patch])).extent_px

    @property
    def is_awaiting_likeness(self) -> bool:
        """A point is chosen, and there is nothing yet to compare it with."""
        return self._chosen_xy_px is not None and self._likeness is None

    def is_preview(self, name: str) -> bool:
        return not self.has_final_likeness if name in LIKENESS_KINDS else self.has_preview

    def set_prediction(self, prediction: Prediction | None, *, is_preview: bool = False) -> None:
        self.prediction = None if is_preview else prediction
        self._model = None if prediction is None or prediction.grid is None else MapView(prediction)
        self._finer = []
        self.revision += 1

    def can_refine(self, limits: Mapping[str, tuple[float, float]]) -> bool:
        """Whether the prediction has this model's scales, and patches that do not overlap yet."""
        if self._model is None or self.prediction is None:
            return False
        return self._model.grid.cells_per_side == 1 and self.prediction.limits == limits

    def add_finer(self, finer: Prediction) -> None:
        view, whole = MapView(finer), self._model
        assert whole is not None
        centres_px = view.grid.coords_xy_px + view.grid.side_px // 2
        is_within = all(whole.patch_at(xy_px) is not None for xy_px in centres_px[_outermost(view)])
        if not is_within or view.grid.side_px != whole.grid.side_px:
            raise UsageError(
                f"{finer.slide_id}: the maps in view were made from other patches than the slide "
                "has now. Press Run, and try again."
            )
        self._finer.append(view)
        self.revision += 1

    def set_likeness(self, likeness: Likeness | None, *, is_preview: bool = False) -> None:
        self._likeness, self.has_final_likeness = likeness, likeness is not None and not is_preview
        self._alike = None if likeness is None else MapView(likeness.maps())
        self._compare()

    def choose_point(self, xy_px: tuple[float, float]) -> None:
        """For "similar". It may come before the likeness does. Glass keeps the earlier choice."""
        if self._alike is None or self._alike.patch_at(xy_px) is not None:
            self._chosen_xy_px = xy_px
            self._compare()

    def limits(self, name: str) -> tuple[float, float]:
        return self._view_of(name).prediction.limits[name]

    def cutoffs(self, name: str, threshold: float) -> tuple[float, float]:
        """The shown values between which a threshold hides a map. The first may be -inf."""
        low, high = limits = self.limits(name)
        neutral = neutral_value(name, limits)
        below = -np.inf if neutral == low else neutral - threshold * (neutral - low)
        return below, neutral + threshold * (high - neutral)

    def picture(self, name: str, *, threshold: float = 0, smoothing: int = 0) -> Picture:
        view = self._view_of(name)
        grid, cells = view.grid, view.raster(name, smoothing=smoothing)
        if view is self._model and self._finer:
            grid, cells = _halved(grid), cells.repeat(2, axis=0).repeat(2, axis=1)
            for finer in self._finer:
                _paste(finer, name, smoothing, grid, cells)
        if threshold and not style_of(name).categories:
            below, above = self.cutoffs(name, threshold)
            cells[(cells >= below) & (cells <= above)] = np.nan
        return Picture(grid, cells)

    def outlines(self, name: str, *, threshold: float, smoothing: int = 0) -> Outlines:
        """Around what a threshold leaves at the high end of the scale."""
        picture = self.picture(name, smoothing=smoothing)
        return outline(picture.grid, picture.cells, self.cutoffs(name, threshold)[1], MAX_OUTLINES)

    def hotspots(self, name: str) -> list[Hotspot]:
        return self._view_of(name).hotspots(name)

    def values_at(self, xy_px: tuple[float, float]) -> dict[str, float]:
        """Of the nearest patch that covers the point, among the finest there are."""
        values: dict[str, float] = {}
        for view in (self._model, *self._finer, self._alike):
            if view is not None:
                values |= view.values_at(xy_px)
        return values

    def _view_of(self, name: str) -> MapView:
        view = self._alike if name in LIKENESS_KINDS else self._model
        if view is None:
            raise KeyError(name)
        return view

    def _chosen_patch(self) -> int | None:
        if self._alike is None or self._chosen_xy_px is None:
            return None
        return self._alike.patch_at(self._chosen_xy_px)

    def _compare(self) -> None:
        if self._likeness is not None and (patch := self._chosen_patch()) is not None:
            self._alike = MapView(self._likeness.maps(patch))
        self.revision += 1


def in_reading_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (*KINDS, kind_of(name)).index(kind_of(name)))


class _HalfCells(PatchGrid):
    """Cells of half a patch, even where a side of an odd number of pixels has no exact half."""

    @cached_property
    def cells_per_side(self) -> int:
        return 2


def _halved(grid: PatchGrid) -> PatchGrid:
    return _HalfCells(**{field.name: getattr(grid, field.name) for field in fields(grid)})


def _outermost(view: MapView) -> NDArray[np.intp]:
    corners_px = view.grid.coords_xy_px
    return np.concatenate([corners_px.argmin(axis=0), corners_px.argmax(axis=0)])


def _paste(finer: MapView, name: str, smoothing: int, grid: PatchGrid, cells: NDArray) -> None:
    own = _halved(finer.grid)
    part = own.raster(finer.values(name, smoothing=smoothing))
    row, column = grid.cell_rc_from_px(own.xy_px_from_cell((0.5, 0.5)))
    window = cells[row : row + part.shape[0], column : column + part.shape[1]]
    np.copyto(window, part, where=~np.isnan(part))
