"""Which devices this machine has. Importing torch takes seconds, so it is asked only if need be."""

import ctypes
import os
import sys
from pathlib import Path

from reconmil_core.base.errors import UsageError


def list_devices(requested: str = "auto") -> list[str]:
    """The devices that `requested` stands for: every GPU for "auto" and "cuda"."""
    name = requested.strip().lower()
    if name == "cpu":
        return ["cpu"]
    gpus = _gpus()
    if name == "auto":
        return gpus or ["cpu"]
    found = [gpu for gpu in gpus if name in (gpu, gpu.partition(":")[0])]
    if not found:
        choices = ", ".join(["auto", "cpu", *gpus])
        raise UsageError(f"This machine has no device {requested!r}. Choose one of: {choices}.")
    return found


def precision_on(device: str) -> str:
    """Of an encoder's arithmetic."""
    return "float32" if device == "cpu" else "float16"


def usable_cores() -> int:
    """The cores that this process may run on, which a scheduler may have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _gpus() -> list[str]:
    if sys.platform != "darwin" and not _has_gpu_driver():
        return []
    import torch

    if torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps"] if torch.backends.mps.is_available() else []


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's driver, whose GPUs torch also calls "cuda"
    return True
