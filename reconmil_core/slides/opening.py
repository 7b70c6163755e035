"""Choose the reader for a file, or say why there is none."""

from contextlib import ExitStack
from pathlib import Path

import openslide
from tifffile import TiffFile

from reconmil_core.base.errors import SlideError
from reconmil_core.slides.openslide_source import OpenSlideSource
from reconmil_core.slides.source import Source


def open_source(path: Path, resources: ExitStack) -> tuple[Source, TiffFile | None]:
    try:
        source = OpenSlideSource(path)
    except openslide.OpenSlideError as error:
        raise SlideError(f"{path}: cannot be opened ({error}). Copy it again.") from error
    resources.callback(source.close)
    is_tiff = source.vendor in ("aperio", "generic-tiff")
    return source, resources.enter_context(TiffFile(path)) if is_tiff else None
