"""What a front end asks a job to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class CohortRequest:
    """Where a cohort is. Fields are named after the command line's options."""

    table: Path | None = None  # None: regions alone, and their names are the classes
    slides: Path | None = None  # a folder, or one slide
    features: Path | None = None
    annotations: Path | None = None  # a folder of ID.geojson, ID.xml and so on, or one file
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


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    cohort: CohortRequest
    out: Path
    folds: int = 5
    splits: Path | None = None
    group_by_site: bool = False
    parent: Path | None = None  # the model to fine-tune: --from
    head_only: bool = False
    arch: str = "reconmil"
    encoder: str | None = None  # None: the parent's, else resnet50
    epochs: int = 40  # at most
    patience: int = 6
    learning_rate: float | None = None
    seed: int = 0
    device: str = "auto"
    resume: bool = False
