"""Splits that come as files, in CLAM's or MambaMIL's form, mended where they leak."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from reconmil_core.base.errors import CohortError
from reconmil_core.cohorts.cohort import Cohort, Findings
from reconmil_core.cohorts.columns import SPLIT_NAMES, find_column, usual_column
from reconmil_core.cohorts.names import slide_key
from reconmil_core.cohorts.partition import (
    Fold,
    Split,
    carve_val,
    cases_of,
    gap_findings,
    patients_of,
)
from reconmil_core.cohorts.roles import SEEN, Roles, known_patients
from reconmil_core.cohorts.table import read_table
from reconmil_core.cohorts.values import parse_flag

_FILE_NAME = re.compile(r"splits?_(\d+)(_bool)?\.(csv|tsv|xlsx)", re.IGNORECASE)

# The subjects of findings.
_UNKNOWN = "Names in the splits that are not in the cohort"
_UNLISTED = "Slides that no split lists"
_TEST_LEAK = "Slides taken out of training or validation because their patient is tested"
_VAL_LEAK = "Slides taken out of training because their patient is in validation"
_PARENT_TEST = "Slides taken out of testing because the parent model has seen their patient"
_PARENT_VAL = "Slides moved from validation to training because the parent model trained on them"
_VAL_REPORTED = "Splits with no test set, whose validation set is the one reported"
_CARVED = "Splits whose set for early stopping is taken from their training set"


def read_splits(folder: Path, cohort: Cohort, *, seed: int, parent: Roles | None = None) -> Split:
    """A fold for each `splits_K.csv`, in the order of K. Test sets may overlap."""
    paths = _split_files(folder)
    patients = patients_of(cohort)
    patient_of = {index: patient for patient in patients for index in patient.cases}
    seen = known_patients(parent, cohort, patients, len(paths), SEEN)
    trained = known_patients(parent, cohort, patients, len(paths), ["train"])
    rng = np.random.default_rng(seed)
    lookups = _lookups(cohort)
    noticed: dict[str, list[str]] = defaultdict(list)
    folds, listed = [], set()

    def remove(part: set[int], barred: set[int], why: str, path: Path) -> None:
        names = sorted(cohort.cases[index].slide_id for index in part & barred)
        noticed[why] += [f"{path.name}: {name}" for name in names]
        part -= barred

    def with_same_patients(part: set[int]) -> set[int]:
        return set(cases_of({patient_of[index] for index in part}))

    for k, path in enumerate(paths):
        names = _read_names(path)
        lookup = max(lookups, key=lambda ids: sum(slide_key(n) in ids for p in names for n in p))
        noticed[_UNKNOWN] += [n for part in names for n in part if slide_key(n) not in lookup]
        train, val, test = ({i for n in p for i in lookup.get(slide_key(n), ())} for p in names)
        listed |= train | val | test
        if not names[2]:
            val, test = set(), val
            noticed[_VAL_REPORTED].append(path.name)
        if not test:
            raise _lacks(path, "test")
        for part in (train, val):
            remove(part, with_same_patients(test), _TEST_LEAK, path)
        remove(test, set(cases_of(seen[k])), _PARENT_TEST, path)
        train |= val.intersection(cases_of(trained[k]))
        remove(val, set(cases_of(trained[k])), _PARENT_VAL, path)
        remove(train, with_same_patients(val), _VAL_LEAK, path)
        if not train:
            raise _lacks(path, "train")
        if not val:
            pool = sorted({patient_of[index] for index in train}, key=lambda patient: patient.name)
            val = train.intersection(cases_of(carve_val(pool, trained[k], rng)))
            train -= val
            noticed[_CARVED].append(path.name)
        folds.append(Fold(*(tuple(sorted(part)) for part in (train, val, test))))

    noticed[_UNKNOWN] = sorted(set(noticed[_UNKNOWN]))
    noticed[_UNLISTED] = sorted(c.slide_id for i, c in enumerate(cohort.cases) if i not in listed)
    findings = Findings()
    for what in (_TEST_LEAK, _VAL_LEAK, _PARENT_TEST, _PARENT_VAL):
        findings.add_if_any("warning", what, noticed[what], "As given, the splits leak.")
    for what in (_UNKNOWN, _UNLISTED):
        findings.add_if_any("warning", what, noticed[what], "They are left out.")
    for what in (_VAL_REPORTED, _CARVED):
        findings.add_if_any("note", what, noticed[what])
    return Split(tuple(folds), (*findings, *gap_findings(cohort, folds)))


def _split_files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    by_number: dict[int, Path] = {}
    for path in sorted(folder.glob("*")):  # "splits_0.csv" sorts before its "_bool" copy
        if match := _FILE_NAME.fullmatch(path.name):
            by_number.setdefault(int(match[1]), path)
    if not by_number:
        raise CohortError(
            f"{folder}: holds no split files. Give the folder of splits_0.csv, splits_1.csv "
            "and so on."
        )
    return [by_number[number] for number in sorted(by_number)]


def _lookups(cohort: Cohort) -> list[dict[str, list[int]]]:
    """Cases by slide and by patient. A file lists one kind, since "7" may be either."""
    by_slide, by_patient = defaultdict(list), defaultdict(list)
    for index, case in enumerate(cohort.cases):
        by_slide[slide_key(case.slide_id)].append(index)
        by_patient[slide_key(case.patient_id)].append(index)
    return [by_slide, by_patient]


def _read_names(path: Path) -> list[list[str]]:
    """The names under train, val and test."""
    frame = read_table(path)
    columns = [usual_column(frame.columns, names) for names in SPLIT_NAMES]
    if columns[0] is None or not any(columns[1:]):
        raise CohortError(
            f"{path}: needs the columns train, val and test, but has: {', '.join(frame.columns)}. "
            "List the slides or patients of each set under its name."
        )
    parts: list[list[str]] = [find_column(frame, c, path).tolist() if c else [] for c in columns]
    others = [name for name in frame if name not in columns]
    filled = [cell for part in parts for cell in part if cell]
    if others and all(parse_flag(cell) is not None for cell in filled):
        names = frame[others[0]].tolist()
        return [
            [n for n, cell in zip(names, part, strict=False) if parse_flag(cell)] for part in parts
        ]
    return [[cell for cell in part if cell] for part in parts]


def _lacks(path: Path, role: str) -> CohortError:
    return CohortError(
        f"{path}: leaves no slide of the cohort to {role} on. Check that it lists this cohort's "
        "slides or patients, and different patients in each set."
    )
