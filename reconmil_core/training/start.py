"""A fold's network before its first step: new, or carried over from the parent model."""

from collections.abc import Sequence
from typing import cast

import torch

from reconmil_core.models.architectures import build_network
from reconmil_core.models.file import load_model
from reconmil_core.models.network import Network
from reconmil_core.models.reconmil import BiStreamBlock
from reconmil_core.training.plan import Plan
from reconmil_core.training.tasks import Survival, Task

HEAD = ("head.", "baseline_logits")
MOST_SLIDES_TO_COMPARE = 32


@torch.no_grad()
def start_network(plan: Plan, k: int, task: Task, device: str) -> Network:
    train = plan.folds[k].train
    network = build_network(plan.architecture, plan.survey.means.shape[1], plan.n_outputs)
    if plan.recipe.zeroes_head:
        network.head.weight.zero_()
        network.head.bias.zero_()
    if plan.recipe.block_decay is not None:
        for layer in block_outputs(network):
            layer.weight.zero_()
            layer.bias.zero_()
    if isinstance(task, Survival) and network.baseline_logits is not None:
        network.baseline_logits.copy_(task.baseline_logits)
    if plan.parent is None:
        _standardise_by(network, plan.survey.statistics(train))
        return network.to(device)
    parent = load_model(plan.parent)
    member = parent.members[k % len(parent.members)]
    trunk = {name: t for name, t in member.state_dict().items() if not name.startswith(HEAD)}
    network.load_state_dict(trunk, strict=False)
    rows = {name.casefold(): row for row, name in enumerate(parent.card.output_names)}
    names = [name.casefold() for name in plan.examples.classes or ("risk",)]
    kept = [row for row, name in enumerate(names) if name in rows]
    network.inherit_head(member, kept, [rows[names[row]] for row in kept])
    network.to(device)
    if not plan.head_only:
        _adapt_to_stain(network, plan, task, train)
    return network


def block_outputs(network: Network) -> list[torch.nn.Linear]:
    blocks = (module for module in network.modules() if isinstance(module, BiStreamBlock))
    return [cast(torch.nn.Linear, block.mlp[-1]) for block in blocks]


def _adapt_to_stain(network: Network, plan: Plan, task: Task, train: Sequence[int]) -> None:
    """Take the new cohort's statistics if the parent does better with them on training slides.

    They undo much of a shift in stain or scanner, but also hide a real shift in the tissue.
    """
    sample = train[:: len(train) // MOST_SLIDES_TO_COMPARE + 1]
    parents = network.feature_mean.clone(), network.feature_std.clone()
    before = plan.loss(network, task, plan.score(network, sample), sample)
    _standardise_by(network, plan.survey.statistics(train))
    if plan.loss(network, task, plan.score(network, sample), sample) >= before:
        _standardise_by(network, parents)


def _standardise_by(network: Network, statistics: tuple) -> None:
    mean, std = statistics
    network.feature_mean.copy_(torch.as_tensor(mean).float())
    network.feature_std.copy_(torch.as_tensor(std).float())
