"""A real Dask cluster of separate processes on loopback, which loses a worker midway."""

import os
from unittest import mock

import psutil
import pytest
from distributed import Client, LocalCluster

import reconmil_core as reconmil
from tests.command_line import reconmil as command


@pytest.fixture(scope="module")
def client():
    with (
        mock.patch.dict(os.environ),  # Dask leaves its thread limits there
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Killer:
    """Kills a worker that has work, the first time that part of a job is done."""

    def __init__(self, client, stage):
        self.client, self.stage, self.killed = client, stage, False
        client.wait_for_workers(2)

    def __call__(self, progress):
        if progress.stage == self.stage and progress.done and not self.killed:
            busy = next(address for address, tasks in self.client.processing().items() if tasks)
            pid = self.client.run(lambda: psutil.Process().pid, workers=[busy])[busy]
            psutil.Process(pid).kill()
            self.killed = True


def test_a_batch_equals_the_single_process_one(client, small_cohort, small_run, tmp_path):
    options = {"model": small_run.model, "formats": "geojson"}
    killer = Killer(client, "Analysing slides")
    spread = reconmil.export(
        small_cohort.features, out=tmp_path / "a", scheduler=client, on_progress=killer, **options
    )
    alone = reconmil.export(small_cohort.features, out=tmp_path / "b", **options)
    assert killer.killed
    assert not spread.failures
    names = ["predictions.csv", *(path.name for path in alone.out.glob("*.geojson"))]
    assert len(names) == 37
    assert all((spread.out / n).read_bytes() == (alone.out / n).read_bytes() for n in names)


def test_folds_equal_the_single_process_ones(client, small_cohort, small_run, tmp_path):
    killer = Killer(client, "Training folds")
    run = reconmil.train(
        small_cohort.table,
        features=small_cohort.features,
        label="label",
        out=tmp_path,
        folds=3,
        epochs=4,
        device="cpu",
        scheduler=client,
        on_progress=killer,
    )
    assert killer.killed
    assert run.model.read_bytes() == small_run.model.read_bytes()


def test_the_command_line_takes_an_address(client, small_cohort, small_run, tmp_path):
    source = small_cohort.features / "s000-0.h5"
    address = client.scheduler.address
    done = command(
        "predict", source, "--model", small_run.model, "--out", tmp_path, "--scheduler", address
    )
    assert done.stdout.startswith("1 done"), done.stderr
