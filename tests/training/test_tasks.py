from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_sample_weight

from reconmil_core.training.tasks import Classes, Survival, patch_loss


def test_class_and_patch_losses_are_the_balanced_log_loss():
    labels, logits = np.array([0, 0, 0, 0, 1, 2, 2]), torch.randn(7, 3)
    weights = compute_sample_weight("balanced", labels)
    expected = log_loss(labels, logits.double().softmax(1), sample_weight=weights)
    task = Classes(pd.DataFrame({"label": ["abc"[i] for i in labels]}), "abc", range(7))
    assert task.loss(None, logits, range(7)).item() == pytest.approx(expected, rel=1e-5)
    with_unknown = patch_loss(torch.cat([logits, torch.randn(2, 3)]), np.append(labels, [-1, -1]))
    assert with_unknown.item() == pytest.approx(expected, rel=1e-5)


def test_survival_loss_is_the_discrete_likelihood_with_bins_from_training_events():
    times = [1, 2, 3, 4, 5, 2.5, 900, 1000]
    events = [True] * 5 + [False, True, False]
    targets = pd.DataFrame({"patient_id": list("abcdefgh"), "time": times, "event": events})
    bins = [0, 1, 2, 3, 3, 1, 3, 3]  # edges 2, 3, 4: the last two patients are not in training
    network, risks = SimpleNamespace(baseline_logits=torch.randn(4)), torch.randn(8, 1)
    hazards = torch.sigmoid(network.baseline_logits + risks).numpy()
    likelihoods = [
        np.prod(1 - h[:y]) * (h[y] if event else 1 - h[y])
        for h, y, event in zip(hazards, bins, events, strict=True)
    ]
    loss = Survival(targets, range(6)).loss(network, risks, range(8))
    assert loss.item() == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)
