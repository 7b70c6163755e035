"""CSV, TSV and Excel tables, as people save them, read as text."""

import csv
import io
import statistics
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from reconmil_core.base.errors import CohortError
from reconmil_core.cohorts.columns import (
    PATIENT_NAMES,
    SLIDE_NAMES,
    SPLIT_NAMES,
    guess_columns,
    repeat_name,
    usual_column,
)
from reconmil_core.cohorts.names import tidy

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["WORKBOOK_SUFFIXES", "guess_columns", "read_table", "sheet_names"]

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 100 * 10**6
MAX_UNPACKED_BYTES = 500 * 10**6
MAX_CELLS = 10 * 10**6
MAX_ROWS = 500_000
SEPARATORS = ",;\t|"
ROWS_SAMPLED = 50

Rows = dict[int, list[str]]  # by row number, from 1; blank rows are absent


def read_table(path: Path, sheet: str | None = None) -> "pd.DataFrame":
    """Every cell is text, "" where empty. The index holds the file's row numbers."""
    import pandas as pd

    with _blaming(path):
        rows = _workbook_rows(path, sheet) if _is_workbook(path) else _text_rows(path)
        header_number = _header_number(rows)
    header = rows.get(header_number, [])
    body = {n: row for n, row in rows.items() if n > header_number and row != header}
    if not body:
        raise CohortError(f"{path}: has no rows under a header. Give a table with a row a slide.")
    for number, row in body.items():
        if any(row[len(header) :]):
            raise CohortError(
                f"{path}: row {number} has {len(row)} cells but the header has {len(header)}. "
                "Name every column, and put quotes around cells that hold the separator."
            )
    with _blaming(path):
        _check_size(len(body), len(body) * len(header))
    cells = [(row + [""] * (len(header) - len(row)))[: len(header)] for row in body.values()]
    frame = pd.DataFrame(cells, list(body), _column_names(header), dtype=object)
    is_used = [bool(name) or any(row[k] for row in cells) for k, name in enumerate(header)]
    return frame.loc[:, is_used]


def sheet_names(path: Path) -> list[str]:
    """A workbook's visible sheets; none for a text table."""
    if not _is_workbook(path):
        return []
    with _blaming(path), _open_workbook(path) as workbook:
        return _visible_sheets(workbook)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise CohortError(
            f"{path}: is not UTF-8 text. Save it as 'CSV UTF-8' or as an Excel workbook."
        ) from error
    except OSError as error:
        raise CohortError(
            f"{path}: cannot be opened ({error.strerror or error}). Check the path."
        ) from error
    except (ValueError, csv.Error, CalamineError, zipfile.BadZipFile) as error:
        raise CohortError(
            f"{path}: cannot be read as a table: {error}. "
            "Save the cohort's rows and columns alone, as CSV or as an Excel workbook."
        ) from error


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() in WORKBOOK_SUFFIXES


def _check_bytes(n_bytes: int, limit: int) -> None:
    if n_bytes > limit:
        raise ValueError(f"it holds more than {limit // 10**6} MB")


def _check_size(n_rows: int, n_cells: int) -> None:
    if n_rows > MAX_ROWS or n_cells > MAX_CELLS:
        raise ValueError(f"it has more than {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")


def _numbered(rows: Iterable[list[str]]) -> Rows:
    numbered: Rows = {}
    n_cells = 0
    for number, row in enumerate(rows, 1):
        n_cells += len(row)
        _check_size(len(numbered), n_cells)
        if any(row) and any(cells := [tidy(cell) for cell in row]):
            numbered[number] = cells
    return numbered


def _text_rows(path: Path) -> Rows:
    _check_bytes(path.stat().st_size, MAX_BYTES)
    text = path.read_text(encoding="utf-8-sig")
    separator = max(SEPARATORS, key=lambda candidate: _fit(text, candidate))
    # Strict, or an unclosed quote would swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return _numbered(reader)
    except csv.Error as error:
        raise ValueError(f"a quote is misplaced at or before line {reader.line_num}") from error


def _fit(text: str, separator: str) -> tuple[bool, int, int]:
    """How well a separator splits the first lines. csv.Sniffer is misled by titles."""
    lines = text[:100_000].splitlines()[:ROWS_SAMPLED]
    rows = [row for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
    return any(map(_has_usual_names, rows)), len(rows), sum(map(len, rows))


def _open_workbook(path: Path) -> CalamineWorkbook:
    _check_bytes(path.stat().st_size, MAX_BYTES)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _check_bytes(sum(part.file_size for part in archive.infolist()), MAX_UNPACKED_BYTES)
    return CalamineWorkbook.from_path(path)


def _visible_sheets(workbook: CalamineWorkbook) -> list[str]:
    return [one.name for one in workbook.sheets_metadata if one.visible == SheetVisibleEnum.Visible]


def _workbook_rows(path: Path, sheet: str | None) -> Rows:
    with _open_workbook(path) as workbook:
        names = _visible_sheets(workbook)
        if sheet is not None:
            wanted = tidy(sheet).casefold()
            chosen = [name for name in workbook.sheet_names if tidy(name).casefold() == wanted]
            if not chosen:
                raise CohortError(
                    f"{path}: has no sheet called {sheet!r}. Choose from: {', '.join(names)}."
                )
            names = chosen[:1]
        sheets = {name: rows for name in names if (rows := _sheet_rows(workbook, name))}
    with_ids = [
        name for name, rows in sheets.items() if _has_usual_names(rows[_header_number(rows)])
    ]
    candidates = with_ids or list(sheets)
    if len(candidates) > 1:
        raise CohortError(
            f"{path}: several sheets could be the cohort ({', '.join(candidates)}). "
            "Name one with --sheet."
        )
    return sheets[candidates[0]] if candidates else {}


def _sheet_rows(workbook: CalamineWorkbook, name: str) -> Rows:
    sheet = workbook.get_sheet_by_name(name)
    last_row, last_column = sheet.end or (0, 0)
    _check_size(last_row, (last_row + 1) * (last_column + 1))
    return _numbered(list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False))


def _cell_text(cell: object) -> str:
    # Excel holds every number as a float.
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _has_usual_names(row: list[str]) -> bool:
    # "Case" alone is also a label, beside "control".
    names = [name for name in (*SLIDE_NAMES, *PATIENT_NAMES) if name != "case"]
    n_split_columns = sum(usual_column(row, usual) is not None for usual in SPLIT_NAMES)
    return usual_column(row, names) is not None or n_split_columns > 1


def _header_number(rows: Rows) -> int:
    """Skip titles: rows narrower than the table's, or above one that names the slide column."""
    sample = dict(islice(rows.items(), ROWS_SAMPLED))
    if not sample:
        return 0
    widths = {number: sum(map(bool, row)) for number, row in sample.items()}
    usual_width = statistics.median_high(widths.values())
    named = [n for n, row in sample.items() if widths[n] > 1 and _has_usual_names(row)]
    # An index column has no name.
    wide = [n for n, row in sample.items() if widths[n] + (not row[0]) >= usual_width]
    return (named or [n for n in wide if widths[n] > 1] or wide)[0]


def _column_names(header: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header, 1):
        name = cell or f"Column {position}"
        seen[name] += 1
        names.append(repeat_name(name, seen[name]))
    return names
