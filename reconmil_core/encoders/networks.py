"""Builds the torch network of a recipe, from normalised images to features."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.layers import SwiGLUPacked
from torch import Tensor, nn

from reconmil_core.base.catalogue import EncoderEntry, find_entry
from reconmil_core.base.errors import EncoderError, ReconMILError
from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders import conch
from reconmil_core.encoders.pooling import POOLINGS, usual_pooling
from reconmil_core.encoders.weights import (
    ModelFiles,
    find_model,
    is_folder,
    is_timm,
    read_json,
    require_file,
)

LOADING = Progress("Loading the encoder", open_ended=True)


class Normalise(nn.Module):
    """From (B, 3, H, W) values of 0 to 255 to what a network expects, in float32."""

    mean: Tensor
    scale: Tensor

    def __init__(self, recipe: EncoderRecipe) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(recipe.mean).view(3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(recipe.std).view(3, 1, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) * self.scale


class Pooled(nn.Module):
    def __init__(self, model: nn.Module, pooling: str) -> None:
        super().__init__()
        self.model = model
        self.pooling = pooling
        self.float().eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return POOLINGS[self.pooling](self.model, images)


def load_network(
    recipe: EncoderRecipe, *, trust_remote_code: bool, on_progress: OnProgress
) -> Pooled:
    if recipe.pooling not in POOLINGS:
        raise EncoderError(
            f"{recipe.name}: this release has no pooling {recipe.pooling!r}. "
            "Upgrade napari-reconmil."
        )
    entry = None if recipe.weights_sha256 else find_entry(recipe.source)
    if entry and entry.library != "transformers":
        is_conch = entry.library == "conch"
        names = [conch.WEIGHTS_FILE] if is_conch else ["model.safetensors", "pytorch_model.bin"]
        path = require_file(recipe.source, names, on_progress)
        on_progress(LOADING)
        with explained(path):
            return Pooled(_filled(entry, _read_state(path)), recipe.pooling)
    files = find_model(recipe.source, on_progress, with_preprocessor=entry is None)
    on_progress(LOADING)
    if entry is None and files.sha256() != recipe.weights_sha256:
        raise EncoderError(
            f"{recipe.source}: its files have changed since these features were defined. "
            "Name a folder that holds the earlier files as the encoder."
        )
    return load_published(recipe.source, files, recipe.pooling, trust_remote_code=trust_remote_code)


def load_published(
    source: str, files: ModelFiles, pooling: str | None, *, trust_remote_code: bool
) -> Pooled:
    """A model that its own configuration describes; with its usual pooling if none is given."""
    missing: list[str] = []
    with explained(files.weights[0]):
        if is_timm(read_json(files.config)):
            name = f"local-dir:{files.weights[0].parent}"
            model = timm.create_model(name, pretrained=True, num_classes=0)
        else:
            model, missing = _load_transformers(source, files, trust_remote_code)
    pooling = pooling or usual_pooling(model)
    # transformers fills in missing weights at random.
    unused = ("mask_token", "pooler.") if pooling.startswith("cls") else ("mask_token",)
    if lacking := sorted(key for key in missing if not any(part in key for part in unused)):
        raise EncoderError(
            f"{files.weights[0]}: lacks {len(lacking)} of the model's weights, such as "
            f"{lacking[0]}. Use the file that belongs with its config.json."
        )
    return Pooled(model, pooling)


def build_empty(entry: EncoderEntry) -> Any:
    """A catalogue architecture with no storage: drawing a billion random weights is slow."""
    mlp = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU} if entry.packed_swiglu else {}
    arguments: dict[str, Any] = {**entry.arguments, **mlp}
    with torch.device("meta"):
        if entry.library == "conch":
            return conch.Conch(entry.recipe.input_px, **arguments)
        return timm.create_model(entry.architecture, num_classes=0, **arguments)


@contextmanager
def explained(path: Path | str) -> Iterator[None]:
    """Libraries raise all sorts for a model that they cannot use."""
    try:
        yield
    except ReconMILError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        if isinstance(error, UnpicklingError) or isinstance(error.__cause__, UnpicklingError):
            cause = "it holds something other than plain weights, which could run code"
        raise EncoderError(
            f"{path}: cannot be used as an image encoder ({cause}). If it is damaged, "
            "delete it and get a new copy; otherwise choose another encoder."
        ) from error


def _read_state(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    return torch.load(path, map_location="cpu", weights_only=True)


def _filled(entry: EncoderEntry, state: dict[str, Tensor]) -> nn.Module:
    model, input_px = build_empty(entry), entry.recipe.input_px
    state = {key: value for key, value in state.items() if not key.startswith(("fc.", "head."))}
    if entry.library == "conch":
        state["trunk.pos_embed"] = conch.positions_for(state["trunk.pos_embed"].float(), input_px)
    model.load_state_dict(state, assign=True)
    if hasattr(model, "set_input_size"):
        model.set_input_size((input_px, input_px))  # resamples the positions once, if need be
    return model


def _load_transformers(
    source: str, files: ModelFiles, trust_remote_code: bool
) -> tuple[nn.Module, list[str]]:
    try:
        import transformers
    except ImportError as error:
        raise EncoderError(
            f"{source}: needs the transformers library. "
            'Install it with: pip install "napari-reconmil[transformers]"'
        ) from error
    config, folder = read_json(files.config), files.weights[0].parent
    has_code = "auto_map" in config
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    if has_code and not is_known and not trust_remote_code:
        raise EncoderError(
            f"{source}: this model runs its publisher's own Python code. If you have read that "
            "code and trust it, try again with --trust-remote-code."
        )
    fetches_code = has_code and trust_remote_code and not is_folder(source)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModel.from_pretrained(
        source if fetches_code else folder,
        revision=folder.name if fetches_code else "main",  # the cache names folders by commit
        trust_remote_code=trust_remote_code,
        attn_implementation=None,  # overrides the config, which could name a kernel to download
        weights_only=True,
        dtype=torch.float32,
        output_loading_info=True,
    )
    return model, report["missing_keys"]
