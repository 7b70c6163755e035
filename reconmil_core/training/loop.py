"""Trains one fold, epoch by epoch, from wherever its checkpoint stands."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from reconmil_core.base.errors import TrainingError
from reconmil_core.base.progress import OnProgress, Progress
from reconmil_core.models.network import Lesson, Network
from reconmil_core.training.batches import bag_steps, draw_windows, pack_examples, window_steps
from reconmil_core.training.checkpoint import (
    Checkpoint,
    Course,
    checkpoint_path,
    copy_weights,
    load_checkpoint,
    save_checkpoint,
)
from reconmil_core.training.metrics import quick_score
from reconmil_core.training.plan import Plan
from reconmil_core.training.start import HEAD, start_network
from reconmil_core.training.tasks import Classes, Task, outputs_of, patch_loss

LEARNING_RATE = 3e-4
HEAD_RATE_FACTOR = 10  # the head starts at zero, and has far to go
WEIGHT_DECAY = 0.05
GRADIENT_NORM = 1.0
UNVALIDATED_EPOCHS = 8  # with no validation slides, nothing says when to stop
# Once the labels are fitted the loss creeps towards zero for ever; that is no improvement.
LEAST_IMPROVEMENT = 2e-3
TICKS_PER_EPOCH = 100  # progress is counted in these


def train_fold(plan: Plan, k: int, device: str, on_progress: OnProgress) -> Course:
    path, fold = checkpoint_path(plan.checkpoints, k), plan.folds[k]
    saved = load_checkpoint(path) or Checkpoint(Course(), {}, {}, {})
    course, best = saved.course, saved.best
    for entry in course.history:
        on_progress(Progress("Resuming", values=entry))
    if course.finished:
        return course
    task = plan.make_task(fold.train)
    with _seeded(plan.seed, k, 0, device):
        network = start_network(plan, k, task, device)
    optimiser = _make_optimiser(network, plan)
    if course.history:
        network.load_state_dict(saved.latest or best)
        optimiser.load_state_dict({**optimiser.state_dict(), "state": saved.optimiser})

    def last_epoch() -> int:
        limit = course.best_epoch + plan.patience if fold.val else UNVALIDATED_EPOCHS
        return min(limit, plan.epochs)

    def report(share: float, values: dict[str, float] | None = None) -> None:
        done = int((len(course.history) + share) * TICKS_PER_EPOCH)
        on_progress(Progress("Training", done, last_epoch() * TICKS_PER_EPOCH, values or {}))

    while not course.finished:
        epoch = len(course.history) + 1
        with _seeded(plan.seed, k, epoch, device) as rng:
            entry = {
                "train_loss": _run_epoch(plan, k, epoch, network, task, optimiser, rng, report)
            }
        if fold.val:
            entry |= _validate(plan, network, task, fold.val)
        is_best = epoch == 1 or not fold.val or _improves(entry, course)
        course.history.append({"epoch": epoch, **entry})
        if is_best:
            course.best_epoch, best = epoch, copy_weights(network)
        course.finished = epoch >= last_epoch()
        latest = {} if is_best or course.finished else copy_weights(network)
        moments = {} if course.finished else optimiser.state_dict()["state"]
        save_checkpoint(path, Checkpoint(course, best, latest, moments))
        report(0, course.history[-1])
    return course


def _improves(entry: dict[str, float], course: Course) -> bool:
    return entry["val_loss"] < course.history[course.best_epoch - 1]["val_loss"] - LEAST_IMPROVEMENT


@contextmanager
def _seeded(seed: int, k: int, epoch: int, device: str) -> Iterator[np.random.Generator]:
    """Each epoch has a seed of its own, so a resumed run draws what an unbroken one would."""
    rng = np.random.default_rng([seed, k, epoch])
    with torch.random.fork_rng(devices=[device] if device.startswith("cuda") else []):
        torch.manual_seed(int(rng.integers(2**62)))
        yield rng


def _make_optimiser(network: Network, plan: Plan) -> torch.optim.Optimizer:
    head, decayed, plain = [], [], []
    for name, parameter in network.named_parameters():
        if name.startswith(HEAD):
            head.append(parameter)
        elif plan.head_only:
            parameter.requires_grad_(False)
        elif parameter.ndim < 2 or name.endswith("A_log"):
            plain.append(parameter)
        else:
            decayed.append(parameter)
    groups = [
        {"params": head, "lr": plan.learning_rate * HEAD_RATE_FACTOR},
        {"params": decayed, "weight_decay": WEIGHT_DECAY},
        {"params": plain},
    ]
    return torch.optim.AdamW(groups, lr=plan.learning_rate, weight_decay=0, fused=True)


def _run_epoch(
    plan: Plan,
    k: int,
    epoch: int,
    network: Network,
    task: Task,
    optimiser: torch.optim.Optimizer,
    rng: np.random.Generator,
    report: Callable[[float], None],
) -> float:
    """Returns the mean of the labels' losses."""
    network.train()
    train, total = plan.folds[k].train, 0.0
    if plan.task == "regions":
        steps = window_steps([i for i in train if plan.survey.n_labelled[i].any()], rng)
    else:
        steps = bag_steps(train, plan.survey.n_patches, rng)
    for done, (slides, examples) in enumerate(zip(steps, plan.examples.stream(steps), strict=True)):
        report(done / len(steps))
        if plan.task == "regions":
            examples = [draw_windows(examples, plan.architecture.neighbours, rng)]
        device = network.feature_mean.device
        lesson = Lesson(
            bag_loss=partial(task.loss, network, slides=slides),
            labels=task.labels[slides].to(device) if isinstance(task, Classes) else None,
            epoch=epoch,
            n_epochs=plan.epochs,
        )
        output, whole_loss = network.learn(pack_examples(examples, device), lesson)
        patch_classes = np.concatenate([example.patch_classes for example in examples])
        on_patches = (
            0 if output.patch_logits is None else patch_loss(output.patch_logits, patch_classes)
        )
        loss = lesson.bag_loss(output.logits.detach()) + on_patches
        optimiser.zero_grad()
        (whole_loss + on_patches).backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), GRADIENT_NORM, foreach=True)
        _require_finite((loss + norm).item(), plan, slides)
        optimiser.step()
        total += loss.item()
    return total / len(steps)


def _validate(plan: Plan, network: Network, task: Task, val: Sequence[int]) -> dict[str, float]:
    scored = plan.score(network, val)
    entry = {"val_loss": plan.loss(network, task, scored, val)}
    _require_finite(entry["val_loss"], plan, val)
    if plan.task != "regions":
        targets = plan.examples.targets.iloc[list(val)]
        score = quick_score(targets, outputs_of(scored.logits), plan.examples.classes)
        if math.isfinite(score):
            entry["val_score"] = score
    return entry


def _require_finite(loss: float, plan: Plan, slides: Sequence[int]) -> None:
    if math.isfinite(loss):
        return
    magnitudes = np.sqrt((plan.survey.means**2 + plan.survey.variances).mean(axis=1))
    worst = max(slides, key=lambda slide: magnitudes[slide])
    if not magnitudes[worst] < 100 * np.median(magnitudes):
        raise TrainingError(
            f"{plan.examples.cases[worst].path}: the loss is not finite, because this slide's "
            f"features are far larger than the others' ({magnitudes[worst]:.3g} against "
            f"{np.median(magnitudes):.3g}). Extract it again, or leave it out."
        )
    raise TrainingError(
        f"The loss is not finite: training diverged at a learning rate of "
        f"{plan.learning_rate:g}. Train again, into a new folder, with a lower --learning-rate."
    )
