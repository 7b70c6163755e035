"""From a checked cohort to examples, encoding its slides where need be."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reconmil_core.base.errors import CohortError
from reconmil_core.base.progress import OnProgress
from reconmil_core.base.requests import CohortRequest
from reconmil_core.cohorts.cohort import Cohort, Finding
from reconmil_core.jobs.batch import Item
from reconmil_core.jobs.dispatch import Scheduler
from reconmil_core.jobs.extract import fill_cache
from reconmil_core.jobs.features import Encoding
from reconmil_core.training.examples import Examples

MOST_FAILURES_SHOWN = 10


def with_features(
    cohort: Cohort,
    request: CohortRequest,
    encoding: Encoding | None,
    *,
    device: str,
    scheduler: Scheduler,
    on_progress: OnProgress,
) -> tuple[Cohort, list[Path]]:
    """The cohort, less the slides that failed if the user allows that, and its feature files."""
    if encoding is None:
        return cohort, [case.path for case in cohort.cases]
    items = [Item(case.path, case.slide_id) for case in cohort.cases]
    slides = fill_cache(
        items, encoding, device=device, scheduler=scheduler, on_progress=on_progress
    )
    errors = [slide.error for slide in slides if slide.error is not None]
    if errors and (not request.skip_missing or len(errors) == len(slides)):
        raise CohortError(
            "\n".join(errors[:MOST_FAILURES_SHOWN])
            + f"\n{len(errors)} of {len(slides)} slides could not be encoded; the others are "
            "cached. Mend those slides, or go on without them with --skip-missing."
        )
    notes = [f"{slide.slide_id}: {slide.note}" for slide in slides if slide.note]
    findings = [
        Finding("warning", text, tuple(listed))
        for text, listed in (
            (f"{len(errors)} slides could not be encoded, and are left out.", errors),
            (f"{len(notes)} slides have corrupt tiles.", notes),
        )
        if listed
    ]
    cases = tuple(case for case, slide in zip(cohort.cases, slides, strict=True) if not slide.error)
    cohort = replace(cohort, cases=cases, findings=(*cohort.findings, *findings))
    return cohort, [slide.files[0] for slide in slides if not slide.error]


def make_examples(
    cohort: Cohort,
    request: CohortRequest,
    files: Sequence[Path],
    *,
    classes: tuple[str, ...],
    negative_class: str | None,
    neighbours: str,
) -> Examples:
    return Examples(
        cases=cohort.cases,
        feature_files=files,
        classes=classes,
        negative_class=negative_class,
        region_classes=request.regions,
        complete_annotations=request.complete_annotations,
        neighbours=neighbours,
    )
