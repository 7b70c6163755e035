"""A checked cohort: its slides, their outcomes, and what the check found."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from reconmil_core.base.errors import CohortError

Level = Literal["note", "warning", "error"]
ITEMS_SHOWN = 5


@dataclass(frozen=True)
class Case:
    slide_id: str
    patient_id: str
    path: Path
    label: str | None = None
    time: float | None = None
    event: bool | None = None
    site: str | None = None
    annotation: Path | None = None
    region_classes: tuple[str, ...] = ()  # those that its annotation gives

    @property
    def classes(self) -> tuple[str, ...]:
        """What the slide is an example of."""
        return self.region_classes if self.label is None else (self.label,)


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str
    items: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [self.text, *self.items[:ITEMS_SHOWN]]
        if len(self.items) > ITEMS_SHOWN:
            lines.append(f"and {len(self.items) - ITEMS_SHOWN:,} more")
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Cohort:
    cases: tuple[Case, ...]
    task: Literal["classes", "survival"]
    classes: tuple[str, ...]  # sorted; empty for survival
    has_slides: bool  # else feature files
    findings: tuple[Finding, ...] = ()

    @property
    def is_regions_alone(self) -> bool:
        return self.task == "classes" and all(case.label is None for case in self.cases)

    def raise_on_errors(self) -> None:
        if errors := [str(finding) for finding in self.findings if finding.level == "error"]:
            raise CohortError("\n".join(errors))


class Findings(list[Finding]):
    def add(self, level: Level, text: str, items: Iterable[str] = ()) -> None:
        self.append(Finding(level, text, tuple(items)))

    def add_if_any(self, level: Level, what: str, items: Iterable[str], remedy: str = "") -> None:
        """Reads "WHAT: COUNT. REMEDY", which needs no plural forms."""
        if listed := tuple(items):
            self.add(level, f"{what}: {len(listed):,}. {remedy}".rstrip(), listed)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
