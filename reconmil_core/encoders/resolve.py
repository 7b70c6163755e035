"""From what a user calls an encoder to its recipe."""

from reconmil_core.base.catalogue import CATALOGUE, find_entry
from reconmil_core.base.errors import EncoderError
from reconmil_core.base.recipe import EncoderRecipe


def resolve_recipe(name_or_source: str, *, trust_remote_code: bool = False) -> EncoderRecipe:
    if entry := find_entry(name_or_source):
        return entry.recipe
    raise EncoderError(f"{name_or_source}: no such encoder. Choose one of {', '.join(CATALOGUE)}.")
