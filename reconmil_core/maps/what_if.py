"""What a model says of a slide without a region, and of that region alone, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass

Outputs = Mapping[str, float]  # as a Prediction's

SLIGHT_CHANGE = 0.01


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    without: Outputs
    alone: Outputs
    n_in_region: int
    n_patches: int  # of the whole slide
    is_tissue_share: bool = False

    def telling_outputs(self, whole: Outputs, count: int) -> list[str]:
        """Those that lead in any of the three answers come first."""
        answers = (whole, self.without, self.alone)
        leaders = dict.fromkeys(map(_leader, answers))
        highest = sorted(whole, key=lambda name: -max(answer[name] for answer in answers))
        return list(leaders | dict.fromkeys(highest))[:count]

    def in_words(self, whole: Outputs) -> str:
        # The commonest tissue on a slide is seldom what a region was drawn around.
        name = _leader(self.alone if self.is_tissue_share else whole)
        before, after, alone = (figure(name, it[name]) for it in (whole, self.without, self.alone))
        rise = self.without[name] - whole[name]
        change = f"{'rises' if rise > 0 else 'falls'} from {before} to {after}"
        if abs(rise) < SLIGHT_CHANGE:
            change = "hardly changes"
        if name == "risk":
            subject = "the risk"
        else:
            subject = f"the {'share' if self.is_tissue_share else 'probability'} of {title(name)}"

        def turn(outputs: Outputs) -> str:
            if self.is_tissue_share or _leader(outputs) == name:
                return ""
            return f", and the model favours {title(_leader(outputs))}"

        return (
            f"Without the region, {subject} {change}{turn(self.without)}. "
            f"From the region alone it is {alone}{turn(self.alone)}."
        )


def title(output: str) -> str:
    return output.removeprefix("p_")


def figure(output: str, value: float) -> str:
    return f"{value:.2f}" if output == "risk" else percent(value)


def percent(share: float) -> str:
    """Never rounded to a certainty."""
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _leader(outputs: Outputs) -> str:
    return max(outputs, key=outputs.__getitem__)
