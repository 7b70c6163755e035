"""What a front end asks a job to do."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from reconmil_core.base.architectures import DEFAULT_ARCH, require_arch
from reconmil_core.base.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class CohortRequest:
    """Where a cohort is. Fields are named after the command line's options."""

    table: Path | None = None  # None: regions alone, and their names are the classes
    slides: Path | None = None  # a folder, or one slide
    features: Path | None = None
    annotations: Path | None = None  # a folder of ID.geojson, ID.xml and so on, or one file
    corrections: tuple[Path, ...] = ()  # reviewed folders' corrections; later ones lie on top
    label: str | None = None
    time: str | None = None
    event: str | None = None  # 1 means that the event happened
    censored: str | None = None  # 1 means that it did not
    slide_column: str | None = None
    patient_column: str | None = None
    site_column: str | None = None
    sheet: str | None = None
    regions: Mapping[str, str] = field(default_factory=dict)  # region name -> class, or "exclude"
    complete_annotations: bool = False  # tissue outside every region is negative
    negative_class: str | None = None
    slide_mpp: float | None = None
    skip_missing: bool = False  # go on without the rows that have no usable file

    def __post_init__(self) -> None:
        _coerce_paths(self, "table", "slides", "features", "annotations")
        folders = self.corrections
        listed = [folders] if isinstance(folders, str | os.PathLike) else folders
        object.__setattr__(self, "corrections", tuple(map(_absolute, listed)))


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    cohort: CohortRequest
    out: Path  # an unfinished run there, with the same settings, is resumed
    folds: int = 5
    splits: Path | None = None
    group_by_site: bool = False
    parent: Path | None = None  # the model to fine-tune: --from
    head_only: bool = False
    arch: str = DEFAULT_ARCH
    encoder: str | None = None  # None: the parent's, else resnet50
    epochs: int = 40  # at most
    patience: int = 6
    learning_rate: float | None = None
    seed: int = 0
    device: str = "auto"
    trust_remote_code: bool = False

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "TrainRequest":
        """From one flat set of keywords, as the command line and Python give them."""
        of_cohort = {item.name for item in fields(CohortRequest)} & options.keys()
        cohort = CohortRequest(**{name: options[name] for name in of_cohort})
        return cls(cohort=cohort, **{name: options[name] for name in options.keys() - of_cohort})

    def __post_init__(self) -> None:
        _coerce_paths(self, "out", "splits", "parent")
        require_arch(self.arch)
        for name, lowest in {"folds": 2, "epochs": 1, "patience": 1, "seed": 0}.items():
            if getattr(self, name) < lowest:
                raise UsageError(f"--{name} is {getattr(self, name)}. Give {lowest} or more.")
        if self.learning_rate is not None and not self.learning_rate > 0:
            raise UsageError(f"--learning-rate is {self.learning_rate}. Give more than 0.")
        if self.head_only and self.parent is None:
            raise UsageError("--head-only fine-tunes a model. Name that model with --from.")

    def command_line(self) -> str:
        return command_line("train", self.cohort, *_options(self))


def command_line(verb: str, cohort: CohortRequest, *more: str) -> str:
    """Quoted for this platform's shell."""
    table = [] if cohort.table is None else [os.fspath(cohort.table)]
    words = ["reconmil", verb, *table, *_options(cohort), *more]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _coerce_paths(request: object, *names: str) -> None:
    """Callers may give text. Absolute paths mean the same in a worker and on a cluster."""
    for name in names:
        if (value := getattr(request, name)) is not None:
            object.__setattr__(request, name, _absolute(value))


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


def _options(request: CohortRequest | TrainRequest) -> Iterator[str]:
    """The command-line words for every field that differs from its default."""
    for item in fields(request):
        value = getattr(request, item.name)
        flag = "--from" if item.name == "parent" else "--" + item.name.replace("_", "-")
        if item.name in ("table", "cohort") or value == item.default:
            continue
        if item.name == "regions":
            for region, class_name in value.items():
                yield from ("--region", f"{region}={class_name}")
        elif item.name == "corrections":
            for folder in value:
                yield from (flag, str(folder))
        else:
            yield from (flag,) if value is True else (flag, str(value))
