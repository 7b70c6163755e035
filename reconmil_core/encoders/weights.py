"""Finds a model's files: in a folder, in the hub's cache, or last of all on the hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from reconmil_core.base.progress import OnProgress, Progress


def find_weights(source: str, on_progress: OnProgress) -> Path:
    cached = try_to_load_from_cache(source, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    on_progress(Progress("Downloading the encoder"))
    return Path(hf_hub_download(source, "model.safetensors"))
