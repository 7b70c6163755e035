"""From a bag to a prediction and its maps, averaged over the folds' networks.

M members, N patches, C outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reconmil_core.bags.bag import FeatureBag
from reconmil_core.base.card import ModelCard
from reconmil_core.base.progress import OnProgress, Progress, ignore_progress
from reconmil_core.maps.prediction import Prediction
from reconmil_core.models.packing import PackedBags, neighbour_table, pack
from reconmil_core.models.reconmil import ReconMIL


@dataclass(frozen=True)
class Ensemble:
    card: ModelCard
    members: Sequence[ReconMIL]

    def only(self, members: Sequence[int]) -> "Ensemble":
        return replace(self, members=[self.members[k] for k in members])

    @torch.inference_mode()
    def predict(
        self, bag: FeatureBag, slide_id: str, on_progress: OnProgress = ignore_progress
    ) -> Prediction:
        bag = bag.in_canonical_order()
        table = neighbour_table(bag, self.card.architecture.neighbours)
        packed = pack([bag.features], [table], self.members[0].feature_mean.device)
        results = []
        for done, member in enumerate(self.members):
            on_progress(Progress("Running the model", done, len(self.members)))
            results.append(_run_member(member, packed))
        stacked = {name: torch.stack([result[name] for result in results]) for name in results[0]}
        mean = {name: values.mean(dim=0) for name, values in stacked.items()}
        return Prediction(
            slide_id=slide_id,
            outputs=self._outputs(mean),
            maps=self._maps(mean, stacked["score"]),
            limits=self.card.limits,
            grid=bag.grid,
            validated=self.card.validated,
            is_tissue_share=self.card.task == "regions",
            n_unreadable=bag.n_unreadable,
        )

    def _outputs(self, mean: dict[str, Tensor]) -> dict[str, float]:
        if self.card.task == "survival":
            return {"risk": mean["logits"].item()}
        if self.card.task == "regions":
            values = mean["score"].double().softmax(dim=1).mean(dim=0)
        else:
            values = mean["logits"].double().softmax(dim=0)
        return {f"p_{name}": p for name, p in zip(self.card.classes, values.tolist(), strict=True)}

    def _maps(self, mean: dict[str, Tensor], scores: Tensor) -> dict[str, NDArray[np.float32]]:
        # Regions alone train no attention, so it and the evidence would be noise.
        attends = self.card.task != "regions"
        maps = {"attention": mean["attention"]} if attends else {}
        maps["gate"] = mean["gate"]
        for kind in ("score", "evidence") if attends else ("score",):
            for name, column in zip(self.card.output_names, mean[kind].T, strict=True):
                maps[f"{kind}/{name}"] = column
        maps["unfamiliar"] = mean["unfamiliar"]
        if len(scores) > 1:
            maps["disagreement"] = scores.var(dim=0).mean(dim=1).sqrt()  # (M, N, C) -> (N,)
        return {name: values.contiguous().numpy() for name, values in maps.items()}


def _run_member(member: ReconMIL, packed: PackedBags) -> dict[str, Tensor]:
    output = member(packed)
    result = {
        "logits": output.logits[0],
        "attention": output.attention,
        "gate": output.local_shares.mean(dim=0),
        "score": _centred(output.patch_logits),
        "evidence": output.attention[:, None] * _centred(output.patch_logits - member.head.bias),
        "unfamiliar": output.reconstruction_error / member.typical_error,
    }
    return {name: values.float().cpu() for name, values in result.items()}


def _centred(logits: Tensor) -> Tensor:
    """Only differences between classes mean anything; a lone log-risk is kept as it is."""
    return logits if logits.shape[1] == 1 else logits - logits.mean(dim=1, keepdim=True)
