"""What jobs give back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SlideResult:
    slide_id: str
    source: Path
    outputs: Mapping[str, float] = field(default_factory=dict)  # "p_CLASS" or "risk"
    files: tuple[Path, ...] = ()
    error: str | None = None
    note: str | None = None
    was_current: bool = False  # an earlier run had done all of it


@dataclass(frozen=True, kw_only=True)
class BatchResult:
    out: Path
    slides: tuple[SlideResult, ...]

    @property
    def failures(self) -> tuple[SlideResult, ...]:
        return tuple(slide for slide in self.slides if slide.error is not None)


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """Of training or evaluation."""

    out: Path
    model: Path
    report: Path
    metrics: Mapping[str, Any]  # as in metrics.json
    summary: tuple[str, ...]  # the headline figures, or why there are none, as lines of text
    warnings: tuple[str, ...]
    stopped: bool = False  # the same request again goes on from there


@dataclass(frozen=True, kw_only=True)
class CompareResult:
    out: Path
    report: Path
    comparison: Mapping[str, Any]  # as in comparison.json
    table: tuple[Mapping[str, str], ...]  # as text: for each model, headings and their cells
    summary: tuple[str, ...]  # which differences are real, as lines of text
    warnings: tuple[str, ...]
    failures: Mapping[str, str]  # of the runs that were asked for: a folder's name and the cause
    stopped: bool = False  # the same request again goes on from there
