"""ReconMIL for whole slides: the command line's verbs as functions.

Each is imported on first use, so that importing the package costs nothing.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from reconmil_core.base.errors import Cancelled, ReconMILError

# torch reads this as it loads. Its threads otherwise spin for each other, which makes a job twenty
# times slower whenever another program takes one of the cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

if TYPE_CHECKING:
    from reconmil_core.jobs.analyze import analyze
    from reconmil_core.jobs.check import check
    from reconmil_core.jobs.compare import compare
    from reconmil_core.jobs.demo import demo
    from reconmil_core.jobs.evaluate import evaluate
    from reconmil_core.jobs.export import export, predict
    from reconmil_core.jobs.extract import extract
    from reconmil_core.jobs.info import info
    from reconmil_core.jobs.train import train

__all__ = [
    "Cancelled",
    "ReconMILError",
    "analyze",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "extract",
    "info",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "export" if name == "predict" else name
    return getattr(importlib.import_module(f"{__name__}.jobs.{module}"), name)
