"""What each map is called, what it means and how it is coloured, in the viewer and every export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from reconmil_core.base.errors import UsageError
from reconmil_core.maps.prediction import is_gate, kind_of

N_COLOURS = 256
NO_TISSUE_RGBA = (255, 255, 255, 0)  # white, for readers that drop alpha


@dataclass(frozen=True, eq=False)
class MapStyle:
    title: str
    sentence: str
    low_label: str
    high_label: str
    colours: NDArray[np.float32]  # (256, 4) RGBA from 0 to 1, low to high
    unit: str  # of the numbers on a colour bar
    # RGBA for the values 1, 2, ... of a map that names groups. Empty if it measures something.
    categories: tuple[tuple[float, ...], ...] = ()


def _ramp(*stops: tuple[int, int, int, float]) -> NDArray[np.float32]:
    """Interpolate evenly spaced stops of red, green, blue (to 255) and opacity (to 1)."""
    channels = (np.array(stops) / (255, 255, 255, 1)).T
    at, known = np.linspace(0, 1, N_COLOURS), np.linspace(0, 1, len(stops))
    colours = np.stack([np.interp(at, known, channel) for channel in channels], 1, dtype=np.float32)
    colours.flags.writeable = False
    return colours


# H&E owns pink and purple, so no ramp uses them. The ends of each differ along the blue-yellow
# axis, which red-green colour blindness spares, and "nothing to see" is always transparent.
_HEAT = _ramp(
    (40, 120, 142, 0.0),
    (31, 160, 136, 0.35),
    (84, 197, 104, 0.6),
    (175, 220, 48, 0.75),
    (253, 231, 37, 0.85),
)
_STREAMS = _ramp(
    (0, 90, 190, 0.8),
    (40, 160, 225, 0.5),
    (235, 235, 235, 0.0),
    (250, 190, 50, 0.5),
    (235, 130, 0, 0.8),
)
# Faint below zero, so that a slide without the class stays quiet.
_SIGNED = _ramp(
    (80, 175, 235, 0.35),
    (145, 205, 235, 0.2),
    (235, 235, 235, 0.0),
    (245, 150, 0, 0.6),
    (255, 225, 0, 0.85),
)
# Okabe and Ito's, without the purple, in an order that gives the largest clusters the clearest.
_CLUSTER_RGB = [
    (0, 114, 178),
    (240, 228, 66),
    (213, 94, 0),
    (86, 180, 233),
    (0, 158, 115),
    (0, 0, 0),
]
_CLUSTER_RGBA = tuple((r / 255, g / 255, b / 255, 0.75) for r, g, b in _CLUSTER_RGB)
N_CLUSTERS = len(_CLUSTER_RGB)
SIMILAR_LIMITS = (0.2, 0.8)
CLUSTER_LIMITS = (0.5, N_CLUSTERS + 0.5)  # each number is in the middle of its colour's band

_PLAIN_STYLES = {
    "attention": MapStyle(
        "Attention",
        "Where the model looked. High attention means that a patch weighed in the prediction, "
        "for or against; it does not mean disease.",
        "even share or less",
        "high",
        _HEAT,
        "log of attention over an even share",
    ),
    "gate": MapStyle(
        "Gate",
        "Whether the model drew more on context from across the slide (global) or on a patch and "
        "its neighbours (local). It describes the model, and does not locate disease.",
        "global",
        "local",
        _STREAMS,
        "share of the local stream",
    ),
    "unfamiliar": MapStyle(
        "Unfamiliar tissue",
        "How poorly the model reconstructs each patch, compared with its training cohort. Trust "
        "the other maps less where it is high; a low value does not show that they are right.",
        "familiar",
        "unfamiliar",
        _HEAT,
        "error relative to the training cohort",
    ),
    "disagreement": MapStyle(
        "Disagreement",
        "How much the folds' models differ on each patch's score. They can agree and all be wrong.",
        "folds agree",
        "folds differ",
        _HEAT,
        "spread of the score",
    ),
    "similar": MapStyle(
        "Similar tissue",
        "How much each patch resembles the chosen one, beyond what the whole slide shares. "
        "Tissue that looks alike to the encoder need not be the same disease.",
        "unrelated",
        "alike",
        _HEAT,
        "cosine similarity",
    ),
    "clusters": MapStyle(
        "Tissue clusters",
        "This slide's patches, grouped by how they look. A colour names no tissue type, and "
        "means something else on another slide.",
        "largest",
        "smallest",
        np.array(_CLUSTER_RGBA, np.float32)[np.arange(N_COLOURS) * N_CLUSTERS // N_COLOURS],
        "cluster",
        _CLUSTER_RGBA,
    ),
}


def style_of(map_name: str) -> MapStyle:
    kind, _, target = map_name.partition("/")
    is_risk = target == "risk"
    if kind == "score":
        reading = "The risk that the model reads in each patch"
        if not is_risk:
            reading = f"How much each patch looks like {target} to the model"
        return MapStyle(
            f"Score: {target}",
            f"{reading}, whatever attention it got. It is not a probability or a diagnosis.",
            "lower risk" if is_risk else f"unlike {target}",
            "higher risk" if is_risk else f"like {target}",
            _SIGNED,
            "log-risk" if is_risk else "logit",
        )
    if kind == "evidence":
        push = "the slide's risk up or down"
        if not is_risk:
            push = f"the prediction towards {target} or away from it"
        return MapStyle(
            f"Evidence: {target}",
            f"How far each patch pushed {push}: its score times its attention. "
            "It explains the prediction, and does not outline a lesion.",
            "lowers risk" if is_risk else f"against {target}",
            "raises risk" if is_risk else f"for {target}",
            _SIGNED,
            "score × attention over an even share",
        )
    if is_gate(map_name) and (layer := map_name.partition("-")[2]):
        gate = _PLAIN_STYLES["gate"]
        sentence = f"{gate.sentence} This is layer {layer} alone."
        return replace(gate, title=f"Gate: layer {layer}", sentence=sentence)
    if map_name not in _PLAIN_STYLES:
        raise _unknown_map(
            map_name, [*_PLAIN_STYLES, "gate-LAYER", "score/CLASS", "evidence/CLASS"]
        )
    return _PLAIN_STYLES[map_name]


def hot_threshold(limits: tuple[float, float]) -> float:
    """Halfway from transparent to the hottest colour."""
    low, high = limits
    return (max(low, 0) + high) / 2


def neutral_value(name: str, limits: tuple[float, float]) -> float:
    """Where a map is transparent: at the low end of its scale, or else in the middle."""
    return limits[0] if style_of(name).colours[0, 3] == 0 else sum(limits) / 2


def in_words(name: str, shown: float) -> str:
    """A shown value as a reader would want it: attention as a multiple of an even share."""
    kind = kind_of(name)
    if kind == "attention":
        times = math.exp(min(shown, 100))
        return f"{times:,.0f}×" if times >= 10 else f"{times:.2g}×" if times >= 0.01 else "<0.01×"
    formats = {"score": "{:+.2f}", "evidence": "{:+.2f}", "unfamiliar": "{:.1f}×"}
    return (formats | {"clusters": "{:.0f}"}).get(kind, "{:.2f}").format(shown)


def colourise(
    raster: NDArray[np.floating], name: str, limits: tuple[float, float]
) -> NDArray[np.uint8]:
    """Shown values of any shape as RGBA, in one more axis. NaN is transparent."""
    low, high = limits
    table = np.vstack([np.rint(style_of(name).colours * 255), NO_TISSUE_RGBA]).astype(np.uint8)
    # An empty range becomes a step, with the middle colour on it.
    half_range = max((high - low) / 2, 1e-12)
    steps = np.clip(raster - (low + high) / 2, -half_range, half_range) / half_range  # -1 to 1
    index = np.nan_to_num(np.rint((steps + 1) * (N_COLOURS - 1) / 2), nan=N_COLOURS)
    return table.take(index.astype(np.intp), axis=0)


def select_maps(requested: Sequence[str], available: Sequence[str]) -> list[str]:
    """The maps that a user asked for, once each. "all", "score" and "evidence" name several."""
    selected: list[str] = []
    for request in requested:
        typed = request.strip().casefold()
        matches = [name for name in available if name == request] or [
            name for name in available if typed in ("all", name.casefold(), name.partition("/")[0])
        ]
        if not matches:
            groups = dict.fromkeys(name.partition("/")[0] for name in available if "/" in name)
            raise _unknown_map(request, [*available, *groups, "all"])
        selected += matches
    return list(dict.fromkeys(selected))


def _unknown_map(name: str, choices: Sequence[str]) -> UsageError:
    return UsageError(f"There is no map called {name!r}. Choose from: {', '.join(choices)}.")
