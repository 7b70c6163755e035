"""Everything that decides which features a patch of tissue gets."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class EncoderRecipe:
    name: str  # what users call it
    source: str  # hub id or local folder
    side_um: float  # of a patch
    input_px: int  # the side that the network sees
    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    pooling: str
    width: int

    def gives_same_features(self, other: "EncoderRecipe") -> bool:
        return replace(self, name=other.name) == other
