"""The model file: each fold's weights under "K.NAME", and the card as JSON metadata."""

from pathlib import Path

import msgspec
import safetensors.torch
import torch

from reconmil_core.base.card import METADATA_KEY, ModelCard, read_card
from reconmil_core.base.errors import ModelFileError
from reconmil_core.base.files import write_atomically
from reconmil_core.models.architectures import NETWORKS, build_network
from reconmil_core.models.ensemble import Ensemble

MAX_WIDTH = 1024
MAX_BLOCKS = 8


def save_model(path: Path, model: Ensemble) -> None:
    tensors = {
        f"{k}.{name}": tensor.cpu().contiguous()
        for k, member in enumerate(model.members)
        for name, tensor in member.state_dict().items()
    }
    metadata = {METADATA_KEY: msgspec.json.encode(model.card).decode()}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def load_model(path: Path, device: str = "cpu") -> Ensemble:
    card = read_card(path)
    if card.architecture.name not in NETWORKS:
        raise ModelFileError(
            f"{path}: its architecture, {card.architecture.name!r}, is not in this release. "
            "Upgrade napari-reconmil."
        )
    damaged = f"{path}: its weights do not match its description. Copy or train the model again."
    if not _fits(card, path.stat().st_size):
        raise ModelFileError(damaged)
    tensors = safetensors.torch.load_file(path)
    members = []
    for k in range(card.n_members):
        with torch.random.fork_rng(devices=[]):
            member = build_network(card.architecture, card.features.width, len(card.output_names))
        try:
            weights = {name: tensors[f"{k}.{name}"] for name in member.state_dict()}
            member.load_state_dict(weights)
        except (KeyError, RuntimeError) as error:
            raise ModelFileError(damaged) from error
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ModelFileError(f"{path}: some weights are not finite. Train the model again.")
        members.append(member.to(device).eval())
    return Ensemble(card, members)


def _fits(card: ModelCard, n_bytes: int) -> bool:
    """A card must not make us build much more than its file holds."""
    shape, n_features = card.architecture, card.features.width
    if not (0 < shape.width <= MAX_WIDTH and 0 < shape.n_blocks <= MAX_BLOCKS):
        return False
    in_first_and_last_layer = shape.width * (n_features + len(card.classes))
    return n_features > 0 and 0 < 4 * card.n_members * in_first_and_last_layer <= n_bytes
