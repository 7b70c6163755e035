import shutil
import threading

import pytest
from huggingface_hub import constants

from reconmil_core.base.errors import Cancelled, EncoderError
from reconmil_core.encoders.encode import load_encoder
from reconmil_core.encoders.resolve import resolve_recipe
from tests.encoders.references import on_torch


def test_a_gated_encoder_says_how_to_get_access(hub):
    hub.gated.add("MahmoodLab/UNI")
    with pytest.raises(
        EncoderError, match=r"huggingface\.co/MahmoodLab/UNI.*hf auth login"
    ) as info:
        load_encoder(resolve_recipe("uni"), "cpu")
    assert "grant you access" in str(info.value)


def test_no_network_for_the_first_download_is_one_clear_message(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(
        EncoderError, match=r"cannot be reached.*hf download timm/resnet50\.tv_in1k"
    ):
        load_encoder(resolve_recipe("resnet50"), "cpu")


def test_an_unknown_hub_id_is_explained(hub):
    with pytest.raises(EncoderError, match=r"lab/nothing.*HTTP 404"):
        resolve_recipe("lab/nothing")


def test_a_repository_without_weights_is_explained(hub):
    (hub.root / "lab/empty").mkdir(parents=True)
    with pytest.raises(EncoderError, match=r"has no model\.safetensors"):
        resolve_recipe("lab/empty")


def test_the_hub_is_not_asked_again_once_the_files_are_cached(hub, small_model, own_cache):
    shutil.copytree(small_model[0], hub.root / "lab/small")
    recipe = resolve_recipe("lab/small")
    assert hub.requests
    hub.requests.clear()
    shutil.rmtree(own_cache)
    assert resolve_recipe("hf-hub:lab/small") == recipe
    load_encoder(recipe, "cpu")
    on_torch(recipe)
    assert hub.requests == []
    assert resolve_recipe(str(small_model[0])).gives_same_features(recipe)


def test_a_stalled_download_reports_its_size_and_can_be_cancelled(hub):
    (hub.root / "lab/big").mkdir(parents=True)
    (hub.root / "lab/big/model.safetensors").write_bytes(bytes(3_000_000))
    hub.may_send.clear()
    before = set(threading.enumerate())

    def cancel(progress):
        if progress.total == 3:
            raise Cancelled

    with pytest.raises(Cancelled):
        resolve_recipe("lab/big", on_progress=cancel)
    hub.may_send.set()
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join()
    assert not list(hub.root.parent.glob("hub-cache/**/model.safetensors"))
