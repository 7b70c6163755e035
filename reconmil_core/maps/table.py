"""A batch's predictions.csv."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from reconmil_core.base.spreadsheet import write_csv


def write_predictions(path: Path, rows: Sequence[tuple[str, Mapping[str, float]]]) -> None:
    """A row for each (slide id, outputs), in the order given."""
    import pandas as pd

    frame = pd.DataFrame([dict(outputs) for _, outputs in rows], range(len(rows)), dtype=float)
    frame.insert(0, "slide_id", pd.Series([slide_id for slide_id, _ in rows], dtype=object))
    write_csv(path, frame)
