"""A batch's index.html: thumbnails and scores, sortable, with nothing from the network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path, PurePath
from urllib.parse import quote

from reconmil_core.base.files import write_atomically
from reconmil_core.maps.export import thumbnail_path


@dataclass(frozen=True)
class IndexEntry:
    slide_id: str
    outputs: Mapping[str, float] = field(default_factory=dict)  # empty if the model did not run
    files: Sequence[str] = ()  # relative to the index's folder
    error: str | None = None
    note: str | None = None


def write_index(folder: Path, entries: Sequence[IndexEntry]) -> Path:
    import jinja2

    def thumbnail_of(entry: IndexEntry) -> Path | None:
        path = thumbnail_path(folder, entry.slide_id)
        return path.relative_to(folder) if path.is_file() else None

    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["link"] = _link
    environment.tests["picture"] = lambda name: name.endswith(".png")
    template = files("reconmil_core.maps").joinpath("index.html.j2").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        slides=[
            (entry, thumbnail_of(entry)) for entry in entries if entry.outputs or not entry.error
        ],
        failures=[entry for entry in entries if entry.error],
        columns=list(dict.fromkeys(name for entry in entries for name in entry.outputs)),
        has_table=(folder / "predictions.csv").is_file(),
    )
    path = folder / "index.html"
    # Names from the file system may hold bytes that are no text.
    write_atomically(path, page.encode(errors="replace"))
    return path


def _link(relative_path: str | Path) -> str:
    return "./" + quote(PurePath(relative_path).as_posix(), errors="surrogateescape")
