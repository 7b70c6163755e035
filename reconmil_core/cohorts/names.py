"""When two spellings name the same slide, patient or class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from reconmil_core.slides.discovery import strip_known_extension

_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))
_TCGA = re.compile(r"TCGA-([0-9A-Z]{2})-[0-9A-Z]{4}(?![0-9A-Z])", re.IGNORECASE)


def tidy(text: str) -> str:
    """Without stray or invisible spaces, and with accents encoded one way."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def name_key(text: str) -> str:
    return tidy(text).casefold()


def loose_key(label: str) -> str:
    """The same for likely misspellings of one label. Signs count: "HER2-" is not "HER2"."""
    text = unicodedata.normalize("NFKC", label).casefold().replace("our", "or")
    return re.sub(r"[\s_]|(?<=[a-z])-(?=[a-z])|[.,;]$", "", text)


def bare_slide_name(text: str) -> str:
    """Without folders and extensions. With no extension, "12/345" is a name and not a path."""
    name = strip_known_extension(text)
    if name != text:
        name = strip_known_extension(re.split(r"[/\\]", name)[-1])  # as in "a.svs.h5"
    return tidy(name)


def slide_key(text: str) -> str:
    return bare_slide_name(text).casefold()


def tcga_patient(text: str) -> str | None:
    return match[0].upper() if (match := _TCGA.match(text)) else None


def tcga_site(text: str) -> str | None:
    return match[1].upper() if (match := _TCGA.match(text)) else None


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of the spellings that differ from it only in letter case."""
    counts = Counter(names)
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        usual.setdefault(name.casefold(), name)
    return {name: usual[name.casefold()] for name in counts}
