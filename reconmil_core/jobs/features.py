"""A slide's features: from the cache, or encoded while the next slide is being read."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.bags.cache import cached_bag_path, read_cached
from reconmil_core.bags.files import write_bag
from reconmil_core.base.devices import precision_on
from reconmil_core.base.errors import ReconMILError
from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.slides.slide import Slide
from reconmil_core.slides.tissue import TISSUE_VERSION

if TYPE_CHECKING:
    from reconmil_core.encoders.encode import Encoder, Reading


@dataclass(frozen=True)
class Encoding:
    recipe: EncoderRecipe
    slide_mpp: float | None = None
    trust_remote_code: bool = False

    def open(self, path: Path) -> Slide:
        return Slide(path, um_per_px=self.slide_mpp)

    def identity(self, slide: Slide, *, damaged: bool) -> tuple[object, ...]:
        """All that decides this slide's features, precision apart."""
        space = self.recipe.feature_space()
        return _content(slide, damaged), space, slide.require_um_per_px(), TISSUE_VERSION

    def cache_path(self, slide: Slide, device: str, *, damaged: bool = False) -> Path:
        return cached_bag_path(
            _content(slide, damaged),
            self.recipe,
            precision=precision_on(device),
            um_per_px=slide.require_um_per_px(),
            tissue_version=TISSUE_VERSION,
        )


def _content(slide: Slide, damaged: bool) -> str:
    """A damaged copy can share a sound one's fingerprint, so it stands for itself alone."""
    if not damaged:
        return slide.fingerprint()
    stat = slide.path.stat()
    return f"{slide.fingerprint()} {stat.st_ino} {stat.st_mtime_ns} {stat.st_ctime_ns}"


@dataclass(frozen=True)
class _ReadAhead:
    cache_path: Path
    reading: "Reading"
    resources: ExitStack


_background = ThreadPoolExecutor(1, "read-ahead")
_ahead: dict[Path, Future[_ReadAhead | None]] = {}  # at most one


def slide_features(
    slide: Slide,
    encoding: Encoding,
    device: str,
    on_progress: OnProgress,
    upcoming: Path | None = None,
) -> FeatureBag:
    cache_path = encoding.cache_path(slide, device)
    with ExitStack() as stack:
        ahead = _take_read_ahead(slide.path, stack)
        for path in (cache_path, encoding.cache_path(slide, device, damaged=True)):
            if (bag := read_cached(path)) is not None:
                return bag
        # Imported late: a slide in the cache needs none of it.
        from reconmil_core.encoders.encode import encode, load_encoder, start_reading
        from reconmil_core.slides.tiling import lay_grid

        reading = ahead.reading if ahead and ahead.cache_path == cache_path else None
        on_progress(Progress("Finding tissue"))
        grid = lay_grid(slide, encoding.recipe.side_um) if reading is None else reading.grid
        on_progress(Progress("Loading the encoder", open_ended=True))
        encoder = load_encoder(
            encoding.recipe,
            device,
            trust_remote_code=encoding.trust_remote_code,
            on_progress=lambda progress: on_progress(replace(progress, open_ended=True)),
        )
        on_progress(Progress("Encoding patches", 0, len(grid)))
        reading = reading or start_reading(encoder, slide, grid)
        if upcoming is not None:
            _ahead[upcoming] = _background.submit(_read_ahead, upcoming, encoding, encoder, device)
        bag = encode(encoder, reading, on_progress)
    write_bag(encoding.cache_path(slide, device, damaged=bag.n_unreadable > 0), bag)
    return bag


def unreadable_note(n_unreadable: int) -> str | None:
    if not n_unreadable:
        return None
    return f"Patches left out because their tiles are corrupt: {n_unreadable:,}."


def _take_read_ahead(path: Path, stack: ExitStack) -> _ReadAhead | None:
    """What was begun for `path`. Whatever was begun closes with `stack`."""
    if not _ahead:
        return None
    begun_for, future = _ahead.popitem()
    if (ahead := future.result()) is not None:
        stack.enter_context(ahead.resources)
    return ahead if begun_for == path else None


def _read_ahead(
    path: Path, encoding: Encoding, encoder: "Encoder", device: str
) -> _ReadAhead | None:
    from reconmil_core.encoders.encode import start_reading
    from reconmil_core.slides.tiling import lay_grid

    # A bad slide fails again, and is reported, when its turn comes.
    with suppress(ReconMILError), ExitStack() as stack:
        slide = stack.enter_context(encoding.open(path))
        cache_path = encoding.cache_path(slide, device)
        if not cache_path.exists():
            reading = start_reading(encoder, slide, lay_grid(slide, encoding.recipe.side_um))
            stack.callback(reading.close)
            return _ReadAhead(cache_path, reading, stack.pop_all())
    return None
