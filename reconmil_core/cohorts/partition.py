"""What made and given folds share: patients, their strata, and the inner validation split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from reconmil_core.cohorts.cohort import Cohort, Finding, Findings, counted

VAL_SHARE = 0.175
MIN_PATIENTS = 6
MIN_PER_CLASS = 3  # one each to train, to stop early and to test on
PATIENTS_PER_TIME_BIN = 15
MAX_TIME_BINS = 4


@dataclass(frozen=True)
class Fold:
    """Indices into `cohort.cases`."""

    train: tuple[int, ...]
    val: tuple[int, ...]
    test: tuple[int, ...]


@dataclass(frozen=True)
class Split:
    folds: tuple[Fold, ...]
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, eq=False)
class Patient:
    name: str
    cases: tuple[int, ...]
    classes: frozenset[str]
    time: float | None
    event: bool | None


def patients_of(cohort: Cohort) -> list[Patient]:
    """Sorted by name, so that nothing depends on the order of the table's rows."""
    indices = defaultdict(list)
    for index, case in enumerate(cohort.cases):
        indices[case.patient_id].append(index)
    patients = []
    for name, own in sorted(indices.items()):
        classes = frozenset(found for index in own for found in cohort.cases[index].classes)
        first = cohort.cases[own[0]]
        patients.append(Patient(name, tuple(own), classes, first.time, first.event))
    return patients


def cases_of(patients: Iterable[Patient]) -> tuple[int, ...]:
    return tuple(sorted(index for patient in patients for index in patient.cases))


def class_counts(patients: Iterable[Patient]) -> Counter[str]:
    return Counter(name for patient in patients for name in patient.classes)


def strata(patients: Sequence[Patient], rng: np.random.Generator) -> list[list[Patient]]:
    """Shuffled groups of like patients: by their rarest class, or by event and coarse time."""
    counts = class_counts(patients)
    groups = defaultdict(list)
    for patient in patients:
        rarest = min(((counts[name], name) for name in patient.classes), default=(0, ""))
        groups[(bool(patient.event),) if patient.time is not None else rarest].append(patient)
    result = []
    for _, group in sorted(groups.items()):
        n_bins = 1
        if group[0].time is not None:
            group.sort(key=lambda patient: patient.time or 0)
            n_bins = min(max(len(group) // PATIENTS_PER_TIME_BIN, 1), MAX_TIME_BINS)
        for part in np.array_split(np.arange(len(group)), n_bins):
            result.append([group[index] for index in rng.permutation(part)])
    return result


def carve_val(
    pool: Sequence[Patient], barred: set[Patient], rng: np.random.Generator
) -> set[Patient]:
    """A stratified share of `pool` that avoids `barred` and leaves every class to train on."""
    ranked = []
    for stratum in strata(pool, rng):
        eligible = [patient for patient in stratum if patient not in barred][: len(stratum) - 1]
        for rank, patient in enumerate(eligible):
            # Evenly spaced ranks fill the split in proportion, after one of each stratum.
            is_first = rank == 0 and len(stratum) >= MIN_PER_CLASS
            ranked.append((0 if is_first else (rank + 0.5) / len(stratum), rng.random(), patient))
    left = class_counts(pool)
    val: set[Patient] = set()
    size = max(round(VAL_SHARE * len(pool)), 2)
    for *_, patient in sorted(ranked, key=lambda entry: entry[:2]):
        if len(val) < size and all(left[name] > 1 for name in patient.classes):
            val.add(patient)
            left.subtract(patient.classes)
    return val


def why_too_few(patients: Sequence[Patient], n_folds: int) -> str | None:
    """What validation needs and these patients lack."""
    if len(patients) < (needed := max(MIN_PATIENTS, n_folds)):
        return f"{needed} patients, and there {_are(len(patients))}"
    if patients[0].time is not None:
        if (n_events := sum(bool(patient.event) for patient in patients)) < MIN_PER_CLASS:
            return f"{MIN_PER_CLASS} patients with an event, and there {_are(n_events)}"
    elif (counts := class_counts(patients)) and sum(
        n >= MIN_PER_CLASS for n in counts.values()
    ) < 2:
        return f"two classes with {MIN_PER_CLASS} patients each"
    return None


def unvalidated(lack: str) -> Finding:
    return Finding(
        "warning",
        f"The model will be unvalidated: validation needs at least {lack}. "
        "Every slide is used for training, and no score is given.",
    )


def fold_findings(patients: Sequence[Patient], n_folds: int) -> Findings:
    """What will happen to these patients in `n_folds` folds."""
    if lack := why_too_few(patients, n_folds):
        return Findings([unvalidated(lack)])
    findings = Findings()
    counts = sorted(class_counts(patients).items())

    def classes_with(low: int, high: int) -> list[str]:
        return [f"{name}: {counted(n, 'patient')}" for name, n in counts if low <= n < high]

    findings.add_if_any(
        "warning",
        f"Classes with fewer than {MIN_PER_CLASS} patients",
        classes_with(1, MIN_PER_CLASS),
        "A class's only patient is always trained on and never tested; of two, each is tested "
        "by a model that saw just the other. Add patients, or merge classes.",
    )
    findings.add_if_any(
        "warning",
        f"Classes too rare to be tested in each of {n_folds} folds",
        classes_with(MIN_PER_CLASS, n_folds),
        "Rely on the overall scores, or use fewer folds.",
    )
    n_events = sum(bool(patient.event) for patient in patients)
    if patients[0].time is not None and n_events < n_folds:
        findings.add(
            "warning",
            f"With {n_events} events, some of the {n_folds} folds will have none to test on. "
            "Rely on the overall score, or use fewer folds.",
        )
    return findings


def gap_findings(cohort: Cohort, folds: Sequence[Fold]) -> Findings:
    """What finished folds leave undone."""
    findings = Findings()
    untrained = []
    for number, fold in enumerate(folds):
        trained = {name for index in fold.train for name in cohort.cases[index].classes}
        shown = {name for index in fold.val + fold.test for name in cohort.cases[index].classes}
        untrained += [f"{name} in fold {number}" for name in sorted(shown - trained)]
    remedy = "That fold's model cannot learn them."
    findings.add_if_any("warning", "Classes absent from a fold's training set", untrained, remedy)
    for part, lack in (("val", "to stop early on"), ("test", "to test on")):
        empty = (f"fold {k}" for k, fold in enumerate(folds) if not getattr(fold, part))
        findings.add_if_any("warning", f"Folds with no patient {lack}", empty)
    return findings


def _are(count: int) -> str:
    return "is 1" if count == 1 else f"are {count}"
