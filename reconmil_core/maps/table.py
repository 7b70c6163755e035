"""A batch's predictions.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reconmil_core.base.spreadsheet import write_csv


def write_predictions(
    path: Path, rows: Sequence[tuple[str, Mapping[str, float]]], notes: Sequence[str | None] = ()
) -> None:
    """A row for each (slide id, outputs), in the order given, and a last column for any notes."""
    import pandas as pd

    frame = pd.DataFrame([dict(outputs) for _, outputs in rows], range(len(rows)), dtype=float)
    frame.insert(0, "slide_id", pd.Series([slide_id for slide_id, _ in rows], dtype=object))
    if any(notes):
        frame["note"] = [note or "" for note in notes]
    write_csv(path, frame)
