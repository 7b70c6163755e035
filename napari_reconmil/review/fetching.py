"""All that showing one slide of a worklist needs from disk. Nothing here touches Qt."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_reconmil.pyramid import Pyramid, open_pyramid
from reconmil_core.base.card import read_card
from reconmil_core.base.errors import ReconMILError
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.jobs.encoding import Encoding
from reconmil_core.jobs.recall import cached_prediction
from reconmil_core.maps.file import read_maps
from reconmil_core.maps.prediction import Prediction
from reconmil_core.review.blank_slide import BlankSlide
from reconmil_core.review.entry import WorkItem
from reconmil_core.review.finding import find_input, find_slide, grid_of


@dataclass(eq=False)
class Fetched:
    item: WorkItem
    pyramid: Pyramid | None = None  # None if there is nothing to draw on
    source: Path | None = None  # the slide or feature file that the model read
    has_slide: bool = False
    prediction: Prediction | None = None
    # For `analyze`, where the features exist and the maps are only a forward pass away.
    quick_job: dict[str, Any] | None = None
    faults: list[str] = field(default_factory=list)


def fetch(item: WorkItem, model: Path | None) -> Fetched:
    """Whatever can be had: one damaged file does not hide the others."""
    fetched = Fetched(item, source=find_input(item))
    for step in (_open_slide, _read_maps, _open_blank):
        try:
            step(fetched)
        except ReconMILError as error:
            fetched.faults.append(str(error))
    if fetched.prediction is None and fetched.pyramid and fetched.source and model:
        with suppress(ReconMILError):  # the analysis will tell of it
            _plan_maps(fetched, fetched.source, model)
    return fetched


def _open_slide(fetched: Fetched) -> None:
    path = find_slide(fetched.item) if fetched.item.is_features else fetched.source
    fetched.has_slide = path is not None
    if path is not None:
        fetched.pyramid = open_pyramid(path)


def _read_maps(fetched: Fetched) -> None:
    if fetched.item.maps_file is not None:
        prediction = read_maps(fetched.item.maps_file)
        fetched.prediction = None if prediction.grid is None else prediction


def _open_blank(fetched: Fetched) -> None:
    item = fetched.item
    file = (fetched.source if item.is_features else None) or item.maps_file
    if fetched.pyramid is not None or file is None:
        return
    if (grid := fetched.prediction.grid if fetched.prediction else grid_of(file)) is not None:
        fetched.pyramid = Pyramid(BlankSlide(file, item.slide_id, grid))


def _plan_maps(fetched: Fetched, source: Path, model: Path) -> None:
    item = fetched.item
    arguments: dict[str, Any] = {"source": source, "model": model, "members": item.members}
    if not item.is_features:
        recipe = read_card(model).features.recipe
        arguments |= {"slide_mpp": item.slide_mpp, "encoder": None if recipe else item.encoder}
        fetched.prediction = cached_prediction(**arguments)
        if fetched.prediction or not (recipe and _is_encoded(source, recipe, item.slide_mpp)):
            return
    fetched.quick_job = arguments


def _is_encoded(source: Path, recipe: EncoderRecipe, slide_mpp: float | None) -> bool:
    encoding = Encoding(recipe, slide_mpp)
    with encoding.open(source) as slide:
        return any(encoding.cache_path(slide, device).exists() for device in ("cpu", "cuda"))
