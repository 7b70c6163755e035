import json
import shutil
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

import reconmil_core as reconmil
from reconmil_core.base.errors import Cancelled, ModelFileError, OutputError
from reconmil_core.review.entry import WorkItem
from reconmil_core.review.finding import find_input
from reconmil_core.review.scores import with_scores
from reconmil_core.review.worklist import open_worklist
from tests.fake_cohorts import write_cohort


def test_a_training_slide_is_shown_with_the_fold_that_never_saw_it(run, small_cohort):
    roles = pd.read_csv(run.folder / "folds.csv").set_index(["slide_id", "fold"])["role"]
    labels = pd.read_csv(small_cohort.table).set_index("slide_id")["label"]
    assert (run.kind, run.model) == ("run", run.folder / "model.safetensors")
    assert len(run.items) == len(labels)
    for item in run.items:
        (member,) = item.members
        assert roles[item.slide_id, member] == "test"
        assert item.error == pytest.approx(1 - item.outputs[f"p_{labels[item.slide_id]}"])
        assert item.uncertainty == pytest.approx(entropy(list(item.outputs.values()), base=2), 1e-4)
    for order in ("error", "uncertainty"):
        scores = [getattr(item, order) for item in run.sorted_by(order)]
        assert scores == sorted(scores, reverse=True)
    worst = run.sorted_by("error")[0]
    shown = reconmil.analyze(find_input(worst), model=run.model, members=worst.members)
    assert shown.outputs == pytest.approx(worst.outputs, abs=1e-5)


def test_an_unvalidated_run_that_moved_with_its_cohort(tmp_path):
    cohort = write_cohort(tmp_path / "a", n_patients=2)
    options = {"features": cohort.features, "annotations": cohort.annotations, "label": "label"}
    reconmil.train(cohort.table, out=tmp_path / "a" / "run", epochs=1, **options)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    worklist = open_worklist(moved / "run")
    assert worklist.orders == ("name",)
    assert all(item.was_trained_on and item.members is None for item in worklist.items)
    assert worklist.items[1].annotation == moved / "annotations" / "s001-0.geojson"
    assert worklist.request.cohort.table == moved / "cohort.csv"


def test_an_evaluation_keeps_known_patients_with_their_fold(run, small_cohort, tmp_path):
    options = {"features": small_cohort.features, "label": "label", "model": run.model}
    evaluated = open_worklist(
        reconmil.evaluate(small_cohort.table, out=tmp_path / "e", **options).out
    )
    assert (evaluated.kind, evaluated.model) == ("evaluation", run.model)
    for new, old in zip(evaluated.items, run.items, strict=True):
        assert (new.members, new.error) == (old.members, pytest.approx(old.error, abs=1e-5))


def test_an_export_holds_no_path_yet_knows_its_inputs(run, small_cohort, tmp_path, monkeypatch):
    source = small_cohort.features / "s001-0.h5"
    out = reconmil.predict(source, model=run.model, out=tmp_path / "1/2/3/4/out").out
    for path in filter(Path.is_file, out.rglob("*")):
        assert str(tmp_path.parent).encode() not in path.read_bytes()
    worklist = open_worklist(out)
    (item,) = worklist.items
    assert (item.source, item.maps_file, item.error) == (source, out / "s001-0.maps.h5", None)
    assert (worklist.model, worklist.classes) == (run.model, ("normal", "tumour"))
    assert worklist.orders == ("uncertainty", "name")

    monkeypatch.setenv("RECONMIL_DATA", str(source))  # not a folder, so nothing can be noted
    shared = open_worklist(out)
    assert (shared.model, shared.items[0].source) == (None, None)
    assert shared.with_model(run.model).model == run.model
    changed = bytearray(run.model.read_bytes())
    changed[-1] ^= 1
    (out.parent / "a.safetensors").write_bytes(changed)
    with pytest.raises(ModelFileError, match="is not the model"):
        shared.with_model(out.parent / "a.safetensors")
    copy = shutil.copy(run.model, out.parent / "b.safetensors")
    assert open_worklist(out).model == copy


def test_a_batch_cut_short_lists_no_result_that_is_gone(run, small_cohort, tmp_path):
    source, out = tmp_path / "a.h5", tmp_path / "out"
    shutil.copy(small_cohort.features / "s000-0.h5", source)
    reconmil.predict(source, model=run.model, out=out)
    shutil.copy(small_cohort.features / "s001-0.h5", source)
    left_by_a_kill = []

    def stop(progress):
        if "writing" in progress.detail:
            left_by_a_kill.append((out / "predictions.csv").exists())
            raise Cancelled

    with pytest.raises(Cancelled):
        reconmil.export(source, model=run.model, out=out, on_progress=stop)
    assert left_by_a_kill == [False]
    expected = reconmil.analyze(source, model=run.model).outputs["p_tumour"]
    assert list(pd.read_csv(out / "predictions.csv")["p_tumour"]) == pytest.approx([expected])


def test_other_folders_and_newer_formats_are_refused(run, tmp_path):
    with pytest.raises(OutputError, match="no results to review"):
        open_worklist(tmp_path / "absent")
    (run.folder / "slides.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(OutputError, match="Upgrade"):
        open_worklist(run.folder)
    (run.folder / "slides.json").unlink()
    with pytest.raises(OutputError, match="Finish it with: reconmil train"):
        open_worklist(run.folder)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 4), st.integers(0, 1))))
def test_survival_error_is_the_share_of_a_slides_pairs_ranked_wrongly(rows):
    common = {"name": "", "folder": Path(), "source": None, "sample": "", "is_features": True}
    items = [
        WorkItem(slide_id=str(i), time=t, event=e, outputs={"risk": r}, members=(k,), **common)
        for i, (t, e, r, k) in enumerate(rows)
    ]
    wrong = [[] for _ in rows]
    for (i, (t, e, r, k)), (j, (t2, e2, r2, k2)) in permutations(enumerate(rows), 2):
        if k == k2 and e and (t < t2 or (t == t2 and not e2)):
            for index in (i, j):
                wrong[index].append((r < r2) + (r == r2) / 2)
    for item, pairs in zip(with_scores(items, "survival"), wrong, strict=True):
        assert item.error == (sum(pairs) / len(pairs) if pairs else None)
        assert 0 < item.uncertainty <= 1


def test_reviewing_imports_no_torch():
    code = "import sys, reconmil_core.review.fine_tune; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
