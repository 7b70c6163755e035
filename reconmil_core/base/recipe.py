"""Everything that decides which features a patch of tissue gets."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class EncoderRecipe:
    """Plain data that travels in shared files, so nothing in it can name code or arguments."""

    name: str  # what users call it
    source: str  # hub id or local folder
    side_um: float  # of a patch
    input_px: int  # the side that the network sees
    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    pooling: str  # how the network's output becomes one vector
    width: int
    margin_px: int = 0  # a patch is resized to this much more on each side, which is cut off
    weights_sha256: str | None = None  # of a model from outside the catalogue

    @property
    def resized_px(self) -> int:
        return self.input_px + 2 * self.margin_px

    def feature_space(self) -> "EncoderRecipe":
        """The recipe without what cannot change a feature: its name, and where its files lie."""
        return replace(self, name="", source="" if self.weights_sha256 else self.source)

    def gives_same_features(self, other: "EncoderRecipe") -> bool:
        return self.feature_space() == other.feature_space()
