"""The names that `--arch` takes. Listing them needs no torch."""

from reconmil_core.base.errors import UsageError

DEFAULT_ARCH = "reconmil"
BASELINES = {
    "mean": "Mean pooling",
    "max": "Max pooling",
    "abmil": "ABMIL",
    "clam-sb": "CLAM-SB",
    "dsmil": "DSMIL",
    "dtfd": "DTFD-MIL",
    "transmil": "TransMIL",
    "mhim-abmil": "MHIM-ABMIL",
    "mhim-transmil": "MHIM-TransMIL",
    "s4mil": "S4MIL",
    "rrt": "RRT-MIL",
    "mambamil": "MambaMIL",
}
# The rows of the paper's ablation table, but for the last, which is the default.
ABLATIONS = {
    "global": "Global stream alone",
    "global-lsr": "Global stream and LSR",
    "concat": "Both streams concatenated, no LSR",
    "add": "Both streams added, with LSR",
}
TITLES = {DEFAULT_ARCH: "ReconMIL", "paper": "ReconMIL as published", **ABLATIONS, **BASELINES}


def require_arch(name: str) -> None:
    if name not in TITLES:
        raise UsageError(f"There is no architecture called {name}. Choose: {', '.join(TITLES)}.")
