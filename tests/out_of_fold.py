"""Synthetic out-of-fold tables."""

import numpy as np
import pandas as pd
from scipy.special import softmax


def _identifiers(n_patients):
    numbers = np.arange(n_patients)
    return pd.DataFrame(
        {
            "slide_id": [f"slide{number:03}" for number in numbers],
            "patient_id": [f"{number:03}" for number in numbers],
            "fold": numbers % 3,
            "site": np.where(numbers % 2, "south", "north"),
        }
    )


def class_table(classes, n_patients=150, signal=1.0, noise_seed=1):
    truth = np.random.default_rng(0).integers(0, len(classes), n_patients)
    noise = np.random.default_rng(noise_seed).normal(size=(n_patients, len(classes)))
    table = _identifiers(n_patients).assign(label=[classes[index] for index in truth])
    probabilities = softmax(noise + signal * np.eye(len(classes))[truth], axis=1)
    table[[f"p_{name}" for name in classes]] = probabilities
    return table.assign(threshold=0.5) if len(classes) == 2 else table


def survival_table(n_patients=150):
    random = np.random.default_rng(0)
    risk = random.normal(size=n_patients)
    return _identifiers(n_patients).assign(
        time=np.ceil(random.exponential(20 * np.exp(-risk))),
        event=(random.random(n_patients) < 0.6).astype(int),
        risk=risk,
        threshold=0.0,
    )
