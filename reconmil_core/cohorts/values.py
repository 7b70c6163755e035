"""What the text in a label, time or event cell means."""

import math
import re
from collections.abc import Iterable

_MISSING = {
    *("", "na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "?", "--", "'--"),
    *("[not available]", "[not applicable]"),
}
_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f"), False),
}
_EVENTS = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "uncensored"), True),
    **dict.fromkeys(("alive", "living", "censored"), False),
}
_GROUPED = r"[1-9]\d{0,2}(?:[%s ']\d{3})+"


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def without_zero_decimals(cell: str) -> str:
    """Spreadsheets and pandas write the number 1 as "1", "1.0" or "1,00"."""
    return match[1] if (match := re.fullmatch(r"(-?\d+)[.,]0{1,2}", cell)) else cell


def parse_flag(cell: str) -> bool | None:
    return _FLAGS.get(without_zero_decimals(cell).casefold())


def parse_event(cell: str, *, one_is_event: bool) -> bool | None:
    """Words such as "dead" mean the same in either kind of column. None: not understood."""
    if (flag := parse_flag(cell)) is not None:
        return flag == one_is_event
    return _EVENTS.get(re.sub(r"^[01]:", "", cell.casefold()))  # cBioPortal writes "1:DECEASED"


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that a column's numbers use; None where they could be read both ways (1,234)."""
    cells = list(cells)
    if not any("," in cell for cell in cells):
        return "."
    by_point, by_comma = (sum(parse_time(c, mark) is not None for c in cells) for mark in ".,")
    return None if by_point == by_comma else "." if by_point > by_comma else ","


def parse_time(cell: str, mark: str) -> float | None:
    """A finite number from 0 up, else None."""
    whole = _GROUPED % ("," if mark == "." else ".")
    match = re.fullmatch(rf"\+?({whole}|\d*)(?:[{mark}](\d*))?([eE][+-]?\d+)?", cell)
    if match is None or not (match[1] or match[2]):
        return None
    digits = re.sub(r"\D", "", match[1])
    time = float(f"{digits}.{match[2] or 0}{match[3] or ''}")
    return time if math.isfinite(time) else None
